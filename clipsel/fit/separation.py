"""Mean cosines within and between classes, from sums of unit rows and no N x N matrix."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from clipsel.fit.class_moments import sum_by_label
from clipsel.predict.pairs import Pairs


def mean_cosines(rows: Tensor, labels: Tensor, keep: Tensor, classes: int) -> Tensor:
    """[2, C, C]: for each class and rival, the mean cosine within the class, and between the two.

    `keep` [1 or P, D] is the 0/1 mask of all classes, or of each pair. NaN where rows are lacking.
    """
    counts = labels.bincount(minlength=classes)[:, None]
    if len(keep) == 1:
        units = normalize(rows * keep)
        sums = sum_by_label(units, labels, classes)  # [C, D]
        squares = sums.square().sum(-1, keepdim=True)
        # Each row's cosine to itself: 1, or 0 where the mask leaves nothing of it.
        selves = sum_by_label(units.square().sum(-1, keepdim=True), labels, classes)
        products = sums @ sums.T
    else:
        sums = rows.new_empty(classes, classes, rows.shape[1])
        selves = rows.new_empty(classes, classes)
        for label, own in enumerate(Pairs(classes).index):
            members, masks = rows[labels == label], keep[own]  # [n, D], [C, D]
            lengths = (members.square() @ masks.T).sqrt()  # [n, C]
            sums[label] = lengths.clamp_min(1e-12).reciprocal().T @ members * masks
            selves[label] = (lengths > 0).sum(0)
        squares, products = sums.square().sum(-1), (sums * sums.transpose(0, 1)).sum(-1)
    within = ((squares - selves) / (counts * (counts - 1))).where(counts > 1, torch.nan)
    return torch.stack([within.expand_as(products), products / (counts * counts.T)])
