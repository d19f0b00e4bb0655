"""One modality's labelled vectors, ready to fit on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from clipsel.fit.class_moments import ClassMoments
from clipsel.fit.look_alikes import (
    LookAlikes,
    first_of_each,
    groups_by_class,
    join_groups,
)
from clipsel.items import Indices, Modality, Vectors
from clipsel.settings import LEAST_EXAMPLES


@dataclass(frozen=True)
class Examples:
    modality: Modality
    classes: Sequence[str]
    rows: Tensor  # [N, D]: each distinct item once in each of its classes
    labels: Tensor  # [N]
    groups: Tensor  # [N]: related rows share a number
    items: Tensor  # [N]: so do the rows of an item that stands in several classes
    places: Tensor  # [N]: where each row stood among those given
    copy_reach: float  # the squared distance within which a row is a near-copy
    clustered: Sequence[str]  # classes whose few large clusters were not taken for groups
    stream_moments: ClassMoments | None = None  # of every row, where `rows` is only a sample
    words: Tensor | None = None  # [C, D]: text vectors of the label words

    @classmethod
    def of(
        cls,
        modality: Modality,
        classes: Sequence[str],
        vectors: Vectors,
        labels: Indices,
        known_groups: Indices | None = None,
        stream_moments: ClassMoments | None = None,
    ) -> Self:
        """Drops copies and finds groups. The order of the given rows changes nothing."""
        direction = np.random.default_rng(0).normal(size=vectors.shape[1])
        order = np.lexsort(((vectors * direction).sum(1), labels))  # rounding hardly changes it
        rows, numbers = torch.from_numpy(vectors[order]), torch.from_numpy(labels[order])
        found = LookAlikes.among(rows, numbers)
        groups, clustered = found.groups, [classes[label] for label in found.clustered]
        if known_groups is not None:
            known = torch.from_numpy(known_groups[order])
            groups, clustered = join_groups(known, found.groups), []
            if groups_by_class(groups, numbers).min() < LEAST_EXAMPLES:
                groups = join_groups(known, found.copies)
        places = torch.from_numpy(order)
        every = cls(
            modality,
            classes,
            rows,
            numbers,
            groups,
            found.copies,
            places,
            found.copy_reach,
            clustered,
            stream_moments,
        )
        return every._of_rows(first_of_each(found.copies * len(classes) + numbers).sort().values)

    def only(self, classes: Sequence[str]) -> Self:
        """Some of the classes, in this order."""
        if classes == self.classes:
            return self
        numbers = {name: number for number, name in enumerate(self.classes)}
        old = torch.tensor([numbers[name] for name in classes])
        new = torch.full((len(self.classes),), -1).scatter_(0, old, torch.arange(len(old)))
        stream = self.stream_moments
        return replace(
            self,
            classes=classes,
            labels=new[self.labels],
            stream_moments=stream and ClassMoments(stream.classes[old], stream.scatter),
        )._of_rows(new[self.labels] >= 0)

    def _of_rows(self, chosen: Tensor) -> Self:
        return replace(
            self,
            rows=self.rows[chosen],
            labels=self.labels[chosen],
            groups=self.groups[chosen].unique(return_inverse=True)[1],
            items=self.items[chosen],
            places=self.places[chosen],
        )

    @property
    def width(self) -> int:
        return self.rows.shape[1]

    @cached_property
    def group_counts(self) -> Tensor:  # [C]
        return groups_by_class(self.groups, self.labels)

    @cached_property
    def moments(self) -> ClassMoments:
        return self.stream_moments or ClassMoments.of(self.rows, self.labels, len(self.classes))

    def moments_of(self, training: Tensor) -> ClassMoments:
        """Of the rows marked in `training` [N]."""
        if training.all():
            return self.moments
        return ClassMoments.of(self.rows[training], self.labels[training], len(self.classes))
