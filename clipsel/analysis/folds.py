"""Dealing rows into folds, with copies of one item kept together."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from clipsel.analysis.moments import Moments

LEAST_EXAMPLES = 4  # two to fit on, and two held out for a within-class cosine
MANY_CLASSES = 10

_COPY_DISTANCE = 0.05  # squared, as a share of that between two items of one class
_ROUNDING_DISTANCE = 1e-5
_BLOCK_ROWS = 1024
_MOST_FOLDS = 8
_MOST_FOLDS_FOR_MANY_CLASSES = 5  # nested fits grow with folds² x classes²


def find_copies(rows: Tensor, labels: Tensor) -> Tensor:
    """For rows [N, D], the first row that each is a copy or near-copy of: [N]."""
    classes = Moments.of(rows, labels.unique()[:, None] == labels)
    typical = 2 * float(classes.variance.sum(-1).min())
    halves = rows.square().sum(-1) / 2
    reach = max(_COPY_DISTANCE * typical, _ROUNDING_DISTANCE) / 2
    blocks = []
    for start in range(0, len(rows), _BLOCK_ROWS):
        stop = start + _BLOCK_ROWS
        products = torch.addmm(-halves[:stop], rows[start:stop], rows[:stop].T)
        blocks.append((products >= halves[start:stop, None] - reach).max(-1).indices)
    original = torch.cat(blocks)
    while not torch.equal(original[original], original):
        original = original[original]
    return original


def first_copies(original: Tensor, labels: Tensor) -> Tensor:
    """Marks one row for each distinct item of each class: [N] bool."""
    keys = torch.stack([original, labels], -1).numpy()
    marked = torch.zeros(len(labels), dtype=torch.bool)
    marked[np.unique(keys, axis=0, return_index=True)[1]] = True
    return marked


@dataclass(frozen=True)
class Folds:
    """Rows dealt into cells, which the folds share out."""

    cell: Tensor  # [N]
    cells: int
    count: int
    thin: bool  # some cell has only one item of a class

    @classmethod
    def deal(cls, labels: Tensor, original: Tensor, seed: int) -> Self:
        members: dict[int, set[int]] = {}
        for item, label in zip(original.tolist(), labels.tolist(), strict=True):
            members.setdefault(item, set()).add(label)
        distinct = labels[first_copies(original, labels)].bincount()
        most = _MOST_FOLDS if len(distinct) <= MANY_CLASSES else _MOST_FOLDS_FOR_MANY_CLASSES
        cells = min(most, int(distinct.min()))

        shuffled = np.random.default_rng(seed).permutation(list(members)).tolist()
        filled = np.zeros((len(distinct), cells), int)
        cell_of = np.zeros(len(labels), int)
        # Items that stand in several classes go first, while every cell is still free.
        for item in sorted(shuffled, key=lambda item: -len(members[item])):
            classes = list(members[item])
            cell_of[item] = filled[classes].sum(0).argmin()
            filled[classes, cell_of[item]] += 1
        return cls(
            torch.from_numpy(cell_of)[original], cells, cells, bool(distinct.min() < 2 * cells)
        )

    def paired(self) -> Self:
        """Half as many folds, so that each holds out two items of every class."""
        return replace(self, count=self.cells // 2, thin=False)

    @property
    def outer(self) -> list[frozenset[int]]:
        """The cells that each fold holds out."""
        return [frozenset(range(fold, self.cells, self.count)) for fold in range(self.count)]

    def inner(self, held_out: frozenset[int]) -> dict[int, frozenset[int]]:
        """For each cell still in training, the split that holds it out as well."""
        return {cell: held_out | {cell} for cell in range(self.cells) if cell not in held_out}

    def rows_in(self, cells: frozenset[int]) -> Tensor:  # [N] bool
        return torch.isin(self.cell, torch.tensor(sorted(cells), dtype=torch.long))
