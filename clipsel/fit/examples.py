"""One modality's labelled vectors, and how they are split into folds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
import torch
from torch import Tensor

from clipsel.fit.accumulator import Accumulator
from clipsel.fit.look_alikes import (
    ENOUGH_GROUPS,
    LookAlikes,
    cells,
    first_of_each,
    groups_by_class,
    join_groups,
    renumbered,
    set_apart,
)
from clipsel.fit.moments import ClassMoments, ranks_within
from clipsel.fit.rules import TrainingSet
from clipsel.fit.wide import WideTrainingSet
from clipsel.items import Batch, Indices, Item, Modality, SeenKeys, Vectors, group_numbers
from clipsel.predict.statistics import Floats

# With more near-copies in the sample, the stream's moments would be of other data than the folds'.
_MOST_STRAY_COPIES = 0.01
_MOST_REPEATS = 3  # the noise that is left is the examples', which no repeat removes
_REPEATED_VALUES = 2**20  # rows x dimensions x repeats: past this, one split is steady enough
_LEAST_FOLDS = 4  # each half of the folds needs two, to make its choices on
_MOST_FOLDS = 10  # with more, a fold's mask is nearer to the final one, and slower
_MOST_PAIR_FOLDS = 8  # two classes lose less by each row that is held out
_MOST_FOLD_WORK = 2 * 10**11  # folds x rows x dimensions²: it binds only for very wide vectors
_NOTABLY_GROUPED = 0.1  # of the rows: fewer in groups could hardly change a figure


@dataclass(frozen=True)
class Examples:
    """A sample of the labelled items, with each one once in each of its classes."""

    modality: Modality
    classes: Sequence[str]
    items: Sequence[Item]
    rows: Tensor  # [N, D]
    labels: Tensor  # [N]
    groups: Tensor  # [N]: look-alikes, and rows that the user named as related, share a number
    known_groups: Tensor  # [N]: only the latter do
    counts: Counter[str] = field(default_factory=Counter)  # with copies and rows not sampled
    copies: Counter[str] = field(default_factory=Counter)
    copy_reach: float = 0.0  # the squared distance within which a row is a near-copy
    seen: SeenKeys = field(default_factory=SeenKeys)  # every row, sampled or not
    named_groups: dict[str | None, str] = field(default_factory=dict)  # an item's name for each
    sampled: bool = False
    stream_moments: ClassMoments | None = None  # of every row, where `rows` is only a sample
    words: Tensor | None = None  # [C, D]: text vectors of the label words
    are_layers: bool = False  # the rows are of inner layers: few, and very wide

    @classmethod
    def of(cls, modality: Modality, stream: Accumulator) -> Self:
        """Drop copies and find groups. The order in which the rows came changes nothing."""
        batch, given_labels = stream.sampler.sample()
        moments = stream.moments
        assert moments is not None
        direction = np.random.default_rng(0).normal(size=batch.vectors.shape[1])
        order = np.argsort((batch.vectors * direction).sum(1), kind="stable")
        batch = batch.take(order.tolist())
        labels = torch.from_numpy(given_labels[order])
        rows = torch.from_numpy(batch.vectors)
        named = group_numbers(batch.items)
        known = torch.arange(len(rows)) if named is None else torch.from_numpy(named)
        found = LookAlikes.among(rows, labels)
        kept = _without_floods(found.copies, labels)

        classes = list(stream.counts)
        distinct = moments.counts.long()
        dropped = labels[~kept].bincount(minlength=len(classes))
        left = Counter(dict(zip(classes, (distinct - dropped).tolist(), strict=True)))
        sampled = int(distinct.sum()) > len(rows)
        use_stream = sampled and (~kept).float().mean() <= _MOST_STRAY_COPIES
        return cls(
            modality=modality,
            classes=classes,
            items=batch.items,
            rows=rows,
            labels=labels,
            groups=join_groups(known, found.with_strays()),
            known_groups=known,
            counts=stream.counts,
            copies=stream.counts - left,
            copy_reach=found.copy_reach,
            seen=stream.seen,
            named_groups=stream.named_groups,
            sampled=sampled,
            stream_moments=moments if use_stream else None,
        )._take(kept)

    @classmethod
    def of_rows(cls, modality: Modality, rows: Vectors, labels: Sequence[str], seed: int) -> Self:
        """Take unit rows [N, D] that are already in memory."""
        stream = Accumulator(seed)
        stream.add(Batch([Item("", label, modality) for label in labels], rows))
        return cls.of(modality, stream)

    def only(self, classes: Sequence[str]) -> Self:
        """Keep some of the classes, in this order."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        old = torch.tensor([numbers[name] for name in classes])
        new = torch.full((len(self.classes),), -1)
        new[old] = torch.arange(len(old))
        stream = self.stream_moments and self.stream_moments.of_classes(old)
        renamed = replace(self, classes=classes, labels=new[self.labels], stream_moments=stream)
        return renamed._take(renamed.labels >= 0)

    def subset(self, rows: Tensor) -> Self:
        """Keep the rows that are marked in `rows` [N], and nothing that was learnt from others."""
        return replace(self._take(rows), stream_moments=None)

    def ungrouped(self) -> Self:
        """Take look-alikes for independent items."""
        return replace(self, groups=self.known_groups)

    def _take(self, rows: Tensor) -> Self:
        if rows.all():
            return self
        return replace(
            self,
            items=[self.items[row] for row in rows.nonzero()[:, 0].tolist()],
            rows=self.rows[rows],
            labels=self.labels[rows],
            groups=renumbered(self.groups[rows]),
            known_groups=renumbered(self.known_groups[rows]),
        )

    @property
    def width(self) -> int:
        return self.rows.shape[1]

    @property
    def batch(self) -> Batch:
        return Batch(self.items, self.rows.numpy())

    @cached_property
    def training(self) -> TrainingSet:
        if self.are_layers:
            return WideTrainingSet.of(self.modality, self.classes, self.rows, self.labels)
        classes = len(self.classes)
        moments = self.stream_moments or ClassMoments.of(self.rows, self.labels, classes)
        return TrainingSet(self.modality, self.classes, self.rows, self.labels, moments, self.words)

    @property
    def independent_counts(self) -> Counter[str]:
        """Each class's items, where those that are known to be related count as one."""
        counts = groups_by_class(self.known_groups, self.labels).tolist()
        return Counter(dict(zip(self.classes, counts, strict=False)))

    @property
    def distinct_counts(self) -> Floats:  # [C]
        return np.array([self.counts[name] - self.copies[name] for name in self.classes], float)

    def uneven_shares(self) -> Floats | None:
        """Give the classes' shares among the examples, if one is twice as common as another."""
        counts = self.distinct_counts
        return counts / counts.sum() if counts.max() >= 2 * counts.min() else None

    @property
    def single_group_classes(self) -> list[str]:
        return list(compress(self.classes, groups_by_class(self.groups, self.labels) == 1))

    @cached_property
    def fold_groups(self) -> Tensor:  # [N]
        """The rows that stay in one fold. A class that is one group cannot be held out whole."""
        return self.groups_from(2)

    def groups_from(self, least: int) -> Tensor:  # [N]
        """Give the groups, with look-alikes parted in the classes that have fewer than `least`."""
        has_too_few = groups_by_class(self.groups, self.labels) < least  # [C]
        apart = has_too_few[self.labels]
        return join_groups(set_apart(self.groups, apart), self.known_groups)

    @property
    def shuffled_groups(self) -> Indices:  # [N]
        """The rows that move together when words and shortcuts are tested."""
        are_enough = groups_by_class(self.fold_groups, self.labels).median() >= ENOUGH_GROUPS
        return (self.fold_groups if are_enough else self.known_groups).numpy()

    @property
    def has_look_alikes(self) -> bool:
        """Whether enough rows stand in found groups to change a figure."""
        groups = cells(self.fold_groups, self.labels)
        known = cells(self.known_groups, self.labels)
        grouped = (groups.bincount()[groups] > known.bincount()[known]).float()
        by_class = self.labels.bincount(grouped) / self.labels.bincount()
        return bool(by_class.nanmean() >= _NOTABLY_GROUPED)

    @property
    def repeats(self) -> int:
        """How often to split into folds. Two small classes can afford more, for less noise."""
        affordable = _REPEATED_VALUES // (max(self.rows.shape) * self.width)
        return max(1, min(_MOST_REPEATS, affordable)) if len(self.classes) == 2 else 1

    @property
    def most_folds(self) -> int:
        most = _MOST_FOLDS if len(self.classes) > 2 else _MOST_PAIR_FOLDS
        affordable = _MOST_FOLD_WORK // (len(self.rows) * self.width**2)
        return min(most, max(_LEAST_FOLDS, affordable))

    def split(self, most: int, seed: int, repeat: int = 0) -> Tensor:
        """Give each row a fold [N], with groups kept whole and each class spread evenly.

        All classes fill the folds in one order, so even classes stay even in every training set.
        """
        usual_groups = int(groups_by_class(self.fold_groups, self.labels).median())
        count = max(2, min(most, usual_groups))
        members: dict[int, Counter[int]] = defaultdict(Counter)
        for group, label in zip(self.fold_groups.tolist(), self.labels.tolist(), strict=True):
            members[group][label] += 1
        class_sizes = self.labels.bincount().tolist()
        filled = np.zeros((len(class_sizes), count))  # each class's share in each fold
        fold_of = np.zeros(len(members), int)
        shuffled = np.random.default_rng([seed, repeat]).permutation(len(members)).tolist()
        # Large groups go first, while every fold is still free.
        for group in sorted(shuffled, key=lambda group: -members[group].total()):
            shares = {label: n / class_sizes[label] for label, n in members[group].items()}
            load = sum(filled[label] * share for label, share in shares.items())
            fold = np.argmin(load)
            fold_of[group] = fold
            for label, share in shares.items():
                filled[label, fold] += share
        return torch.from_numpy(fold_of)[self.fold_groups]


def _without_floods(copies: Tensor, labels: Tensor) -> Tensor:
    """Mark the rows [N] to keep: no item has more near-copies than its class's median item."""
    items = cells(copies, labels)
    sizes = items.bincount()
    owners = labels[first_of_each(items)]
    usual = torch.ones(int(labels.max()) + 1, dtype=torch.long)
    for label in owners[sizes > 1].unique():
        usual[label] = sizes[owners == label].median()
    return ranks_within(items) < usual[labels]
