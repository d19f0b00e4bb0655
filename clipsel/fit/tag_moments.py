"""The moments of each tag's items and of the rest, from sums that all tags share."""

import torch
from torch import Tensor

from clipsel.fit.moments import ClassMoments, gram_matrix
from clipsel.moments import Moments


class TagMoments:
    """The scatter of all rows, less the part between the two sides of a tag, is that within."""

    def __init__(self, rows: Tensor, marks: Tensor) -> None:
        """Take rows [N, D], and whether each has each tag [N, T]."""
        self._size = len(rows)
        self._centre = rows.mean(0)
        centred = rows - self._centre
        self._scatter = gram_matrix(centred)
        members = marks.T.float()
        self._counts = members.sum(1).double()  # [T]
        self._sums = (members @ centred).double()  # [T, D]
        self._squares = (members @ centred.square_()).double()  # [T, D]

    def of(self, tag: int) -> ClassMoments:
        """Give the moments of two classes: the items with the tag, and those without."""
        count = self._counts[tag]
        counts = torch.stack([count, self._size - count])[:, None]  # [2, 1]
        offsets = torch.stack([self._sums[tag], -self._sums[tag]]) / counts  # [2, D]
        squares = torch.stack([self._squares[tag], self._scatter.diagonal() - self._squares[tag]])
        variances = (squares / counts - offsets**2).clamp_min(0)
        between = (offsets * counts.sqrt()).float()
        within = torch.addmm(self._scatter, between.T, between, alpha=-1)
        classes = Moments(counts, self._centre + offsets, variances)
        return ClassMoments(classes, within, max(1.0, self._size - 2.0))
