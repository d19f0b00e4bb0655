"""Few-shot classifiers and selectors of dimensions, written from their papers' formulas."""

import numpy as np


def class_means(rows, labels):
    return np.stack([rows[labels == label].mean(0) for label in range(labels.max() + 1)])


def gda_scores(rows, labels, test):
    """Wang et al., ICLR 2024: a discriminant with the precision D ((N - 1) S + tr(S) I)^-1."""
    means, (count, width) = class_means(rows, labels), rows.shape
    covariance = np.cov(rows - means[labels], rowvar=False)
    if count == len(means):  # one example a class has no spread: the total stands in
        covariance = np.cov(rows, rowvar=False)
    ridge = np.trace(covariance) * np.eye(width)
    weights = width * np.linalg.solve((count - 1) * covariance + ridge, means.T)
    return test @ weights - (means * weights.T).sum(1) / 2


def ape_order(rows, labels, balance=0.7):
    """Zhu et al., ICCV 2023: low similarity between the class means, and high variance."""
    means = class_means(rows, labels)
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    similarity = (means.sum(0) ** 2 - (means**2).sum(0)) / (len(means) * (len(means) - 1))
    return np.argsort(balance * similarity - (1 - balance) * means.var(0))
