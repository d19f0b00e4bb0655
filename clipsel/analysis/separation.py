"""Mean cosines within and between classes, from sums of unit rows and no N x N matrix."""

import torch
from torch import Tensor

from clipsel.analysis.rules import Pairs, masked_lengths


def mean_cosines(rows: Tensor, labels: Tensor, keep: Tensor, pairs: Pairs) -> Tensor:
    """`within` and `between` of each pair under its mask `keep` [P, D]: [2, P].

    NaN where a class has too few rows to form a pair.
    """
    sums, selves, counts = [], [], []
    for label, duels in enumerate(pairs.index):
        members, masks = rows[labels == label].double(), keep[duels].double()  # [n, D], [C, D]
        scale = 1 / masked_lengths(members, masks)  # [n, C]
        sums.append(scale.T @ members * masks)
        # Each row's cosine to itself: 1, or 0 where the mask leaves nothing of it.
        selves.append((members**2 @ masks.T * scale**2).sum(0))
        counts.append(len(members))
    total, count = torch.stack(sums), torch.tensor(counts)[:, None]  # [C, C, D], [C, 1]
    within = ((total**2).sum(-1) - torch.stack(selves)) / (count * (count - 1))
    within = within.where(count > 1, torch.nan)
    a, b = pairs.first, pairs.second
    between = (total[a, b] * total[b, a]).sum(-1) / (count[a] * count[b])[:, 0]
    return torch.stack([(within[a, b] + within[b, a]) / 2, between])
