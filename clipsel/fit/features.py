"""One list of features for any labelled matrix, not only for unit vectors."""

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray

from clipsel.fit.accumulator import lowest_of_each, sample_quota
from clipsel.fit.class_moments import ClassMoments
from clipsel.fit.contest import choose_selector
from clipsel.fit.examples import Examples
from clipsel.fit.ranking import mean_scores, rank
from clipsel.fit.selector import CANDIDATE_SIZES
from clipsel.fit.shared_order import conditional_order
from clipsel.items import Indices, content_keys, unit_rows
from clipsel.settings import LEAST_EXAMPLES, Settings

_UNIT_TOLERANCE = 0.01


def select_features(
    matrix: NDArray[np.float64], labels: Indices, settings: Settings
) -> tuple[list[int], NDArray[np.float64]]:
    """The kept features of matrix [N, D], best first, and every feature's mean score."""
    classes, width = int(labels.max()) + 1, matrix.shape[1]
    given, numbers = torch.tensor(matrix), torch.from_numpy(labels)
    scores = mean_scores(settings.metric, ClassMoments.of(given, numbers, classes), given, numbers)
    if settings.threshold is not None:
        return rank(scores)[: int((scores >= settings.threshold).sum())].tolist(), scores.numpy()

    if np.abs(np.linalg.norm(matrix, axis=1) - 1).max() <= _UNIT_TOLERANCE:
        rows = unit_rows(matrix)
    else:  # the priors take all features to share one scale, as an embedding's do
        spread = matrix.std(0)
        standard = (matrix - matrix.mean(0)) / np.where(spread > 0, spread, 1)
        rows = np.ascontiguousarray(standard / width**0.5, np.float32)
    sample = lowest_of_each(content_keys(rows, settings.seed), labels, sample_quota(classes, width))
    whole = (
        ClassMoments.of(torch.from_numpy(rows), numbers, classes)
        if len(sample) < len(rows)
        else None
    )
    names = list(map(str, range(classes)))
    examples = Examples.of("vector", names, rows[sample], labels[sample], stream_moments=whole)

    k = settings.k if settings.k == "auto" else min(settings.k, width)
    if examples.group_counts.min() >= LEAST_EXAMPLES:
        selector = choose_selector(examples, replace(settings, k=k, shared=True))
        return selector.choose().selections[0].dimensions, scores.numpy()
    k = min(CANDIDATE_SIZES[0], width) if k == "auto" else k  # too few rows to hold any out
    order = conditional_order(examples.moments, k) if settings.conditional else rank(scores)[:k]
    return order.tolist(), scores.numpy()
