"""Takes one pass over a stream of vectors, for exact moments and a bounded seeded sample."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from clipsel.fit.moments import ClassMoments
from clipsel.hardware import give_up_gpu, is_gpu_failure, resolve_device
from clipsel.items import Batch, Indices, SeenKeys, content_keys
from clipsel.moments import Moments

# For all classes together, and twice that for many. The search for look-alikes costs its square.
SAMPLE_ROWS = 10_000
_LEAST_SAMPLE_ROWS = 16  # for one class: enough to give every fold some
_FULL_SAMPLE_WIDTH = 1024  # of wider vectors the sample has fewer, so that its memory stays bounded
_OVERFILL = 1.5  # times the sample's size: rows pile up this far, so that sorting them is rare
_HIGHEST_KEY = 2**64 - 1
_LEAST_DEVICE_ROWS = 4096  # a smaller chunk is summed before it would reach the GPU


def sample_quota(classes: int, width: int) -> int:
    """Say how many rows of each class the sample holds."""
    rows = SAMPLE_ROWS * _FULL_SAMPLE_WIDTH // max(_FULL_SAMPLE_WIDTH, width)
    even_share = rows // max(2, classes)
    share_of_many = min(rows // 10, 2 * rows // classes)
    return max(_LEAST_SAMPLE_ROWS, even_share, share_of_many)


def lowest_of_each(keys: NDArray[np.uint64], labels: Indices, count: int) -> Indices:
    """Find the places of the `count` lowest keys of each label, by label and then by key."""
    order = np.lexsort((keys, labels))
    sorted_labels = labels[order]
    label_starts = np.searchsorted(sorted_labels, sorted_labels)
    ranks = np.arange(len(order)) - label_starts
    return order[ranks < count]


class _KeyedRows(NamedTuple):
    batch: Batch
    labels: Indices  # [N]
    keys: NDArray[np.uint64]  # [N]

    def take(self, rows: Indices) -> "_KeyedRows":
        return _KeyedRows(self.batch.take(rows.tolist()), self.labels[rows], self.keys[rows])


class Sampler:
    """Keeps the rows with the lowest keys in each class. Memory does not follow the rows."""

    def __init__(self) -> None:
        self._parts: list[_KeyedRows] = []
        self._cutoffs = np.zeros(0, np.uint64)  # [C]: no row with a higher key can be kept

    def offer(self, batch: Batch, labels: Indices, keys: NDArray[np.uint64]) -> None:
        new_classes = max(0, int(labels.max()) + 1 - len(self._cutoffs))
        self._cutoffs = np.append(self._cutoffs, np.full(new_classes, _HIGHEST_KEY, np.uint64))
        candidates = np.flatnonzero(keys <= self._cutoffs[labels])
        self._parts.append(_KeyedRows(batch, labels, keys).take(candidates))

        held = sum(len(part.labels) for part in self._parts)
        room = len(self._cutoffs) * self._quota()
        if held > _OVERFILL * room:
            self.sample()

    def sample(self) -> tuple[Batch, Indices]:
        """Give the kept rows and their labels."""
        held = _KeyedRows(
            Batch.join([part.batch for part in self._parts]),
            np.concatenate([part.labels for part in self._parts]),
            np.concatenate([part.keys for part in self._parts]),
        )
        quota = self._quota()
        kept = held.take(lowest_of_each(held.keys, held.labels, quota))
        self._parts = [kept]

        counts = np.bincount(kept.labels)
        full_classes = np.flatnonzero(counts == quota)
        last_rows = counts.cumsum()[full_classes] - 1  # these have their class's highest key
        self._cutoffs[full_classes] = kept.keys[last_rows]
        return kept.batch, kept.labels

    def _quota(self) -> int:
        width = self._parts[0].batch.vectors.shape[1]
        return sample_quota(len(self._cutoffs), width)


class Accumulator:
    """Takes batches of one modality. An exact copy within a class counts once.

    A row's key is the hash of its content, so neither the order of the rows nor the names of the
    items change the sample.
    """

    def __init__(self, seed: int, device: str = "cpu") -> None:
        self.counts: Counter[str] = Counter()  # with the copies; its order numbers the classes
        self.sampler = Sampler()
        self.moments: ClassMoments | None = None
        self._seed = seed
        self._device = device
        self.seen = SeenKeys()
        self.named_groups: dict[str | None, str] = {}  # an item's name for each group

    def add(self, batch: Batch) -> None:
        names = [item.label for item in batch.items]
        self.counts.update(names)
        self.named_groups |= {i.group: i.name for i in batch.items if i.group is not None}
        numbers = {name: number for number, name in enumerate(self.counts)}
        labels = np.array([numbers[name] for name in names])
        keys = content_keys(batch.vectors, self._seed)
        new = self.seen.add(keys, labels)
        if not len(new):
            return
        if len(new) < len(keys):
            batch, labels, keys = _KeyedRows(batch, labels, keys).take(new)
        self.sampler.offer(batch, labels, keys)
        self._add_moments(torch.from_numpy(batch.vectors), torch.from_numpy(labels))

    def _add_moments(self, rows: torch.Tensor, labels: torch.Tensor) -> None:
        added = self._moments_of(rows, labels)
        if self.moments is None:
            self.moments = added
            return
        padded = _with_empty_classes(self.moments.classes, len(self.counts))
        self.moments = replace(self.moments, classes=padded).merge(added)

    def _moments_of(self, rows: torch.Tensor, labels: torch.Tensor) -> ClassMoments:
        device = resolve_device(self._device) if len(rows) >= _LEAST_DEVICE_ROWS else "cpu"
        try:
            found = ClassMoments.of(rows.to(device), labels.to(device), len(self.counts))
            return replace(found, classes=found.classes.cpu(), scatter=found.scatter.cpu())
        except RuntimeError as error:
            if device == "cpu" or not is_gpu_failure(error):
                raise
            self._device = give_up_gpu(self._device, error)
            return self._moments_of(rows, labels)


def _with_empty_classes(moments: Moments, classes: int) -> Moments:
    """Pad moments [C, D] with classes of no rows, to [classes, D]."""
    padding = (0, 0, 0, classes - len(moments.count))
    return Moments(
        count=torch.nn.functional.pad(moments.count, padding),
        mean=torch.nn.functional.pad(moments.mean, padding),
        variance=torch.nn.functional.pad(moments.variance, padding),
    )
