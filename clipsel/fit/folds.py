"""Dealing groups of rows into folds, with each class spread evenly."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from clipsel.fit.examples import Examples


@dataclass(frozen=True, eq=False)
class Folds:
    fold: Tensor  # [N]: the fold that holds each row out
    count: int

    @classmethod
    def deal(cls, examples: Examples, count: int, seed: int, repeat: int = 0) -> Self:
        members: dict[int, Counter[int]] = defaultdict(Counter)
        for group, label in zip(examples.groups.tolist(), examples.labels.tolist(), strict=True):
            members[group][label] += 1
        class_sizes = examples.labels.bincount().tolist()
        filled = np.zeros((len(class_sizes), count))  # each class's share in each fold
        sizes = np.zeros(count)
        fold_of = np.zeros(len(members), int)
        shuffled = np.random.default_rng([seed, repeat]).permutation(len(members)).tolist()
        # Large groups go first, while every fold is still free.
        for group in sorted(shuffled, key=lambda group: -members[group].total()):
            shares = {label: n / class_sizes[label] for label, n in members[group].items()}
            load = np.sum([filled[label] * share for label, share in shares.items()], 0)
            fold = fold_of[group] = np.lexsort((sizes, load))[0]
            sizes[fold] += members[group].total()
            for label, share in shares.items():
                filled[label, fold] += share
        return cls(torch.from_numpy(fold_of)[examples.groups], count)

    def paired(self) -> Self:
        """Half as many folds, each twice as large."""
        return type(self)(self.fold % (self.count // 2), self.count // 2)

    @property
    def held_out(self) -> list[Tensor]:
        """Each fold's rows: [N] bool."""
        return [self.fold == fold for fold in range(self.count)]
