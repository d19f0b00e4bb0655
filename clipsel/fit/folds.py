"""Dealing groups of rows into folds, with each class spread evenly."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from clipsel.fit.examples import Examples


@dataclass(frozen=True, eq=False)
class Folds:
    """Rows are dealt into parts. A fold holds out one part, or two."""

    part: Tensor  # [N]
    parts: int
    count: int

    @classmethod
    def deal(cls, examples: Examples, parts: int, seed: int, repeat: int = 0) -> Self:
        members: dict[int, Counter[int]] = defaultdict(Counter)
        for group, label in zip(examples.groups.tolist(), examples.labels.tolist(), strict=True):
            members[group][label] += 1
        class_sizes = examples.labels.bincount().tolist()
        filled = np.zeros((len(class_sizes), parts))  # each class's share in each part
        sizes = np.zeros(parts)
        part_of = np.zeros(len(members), int)
        shuffled = np.random.default_rng([seed, repeat]).permutation(len(members)).tolist()
        # Large groups go first, while every part is still free.
        for group in sorted(shuffled, key=lambda group: -members[group].total()):
            shares = {label: n / class_sizes[label] for label, n in members[group].items()}
            load = np.sum([filled[label] * share for label, share in shares.items()], 0)
            part = part_of[group] = np.lexsort((sizes, load))[0]
            sizes[part] += members[group].total()
            for label, share in shares.items():
                filled[label, part] += share
        return cls(torch.from_numpy(part_of)[examples.groups], parts, parts)

    def paired(self) -> Self:
        """Half as many folds, of two parts each."""
        return replace(self, count=self.parts // 2)

    @property
    def outer(self) -> list[frozenset[int]]:
        """The parts that each fold holds out."""
        return [frozenset(range(fold, self.parts, self.count)) for fold in range(self.count)]

    def inner(self, held_out: frozenset[int]) -> dict[int, frozenset[int]]:
        """For each part still in training, the split that holds it out as well."""
        return {part: held_out | {part} for part in range(self.parts) if part not in held_out}

    def rows_in(self, parts: frozenset[int]) -> Tensor:  # [N] bool
        return torch.tensor([part in parts for part in range(self.parts)])[self.part]
