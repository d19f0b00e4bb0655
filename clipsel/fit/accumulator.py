"""Takes one pass over a stream of vectors, for exact moments and a bounded seeded sample."""

from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from clipsel.fit.moments import ClassMoments, Moments
from clipsel.hardware import give_up_gpu, is_gpu_failure, resolve_device
from clipsel.items import Batch, Indices, SeenKeys, content_keys

SAMPLE_ROWS = 10_000  # for all classes together, and twice that for many
_LEAST_SAMPLE_ROWS = 16  # for one class
_FULL_SAMPLE_WIDTH = 1024  # of wider vectors, the sample has fewer
_LEAST_DEVICE_ROWS = 4096  # a smaller chunk is summed before it would reach the GPU


def sample_quota(classes: int, width: int) -> int:
    """Say how many rows of each class the sample holds."""
    rows = SAMPLE_ROWS * _FULL_SAMPLE_WIDTH // max(_FULL_SAMPLE_WIDTH, width)
    of_many = min(rows // 10, 2 * rows // classes)
    return max(_LEAST_SAMPLE_ROWS, rows // max(2, classes), of_many)


def lowest_of_each(keys: NDArray[np.uint64], labels: Indices, count: int) -> Indices:
    """Find the places of the `count` lowest keys of each label, by label and then by key."""
    order = np.lexsort((keys, labels))
    ranks = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return order[ranks < count]


class Sampler:
    """Keeps the rows with the lowest keys in each class. Memory does not follow the rows."""

    def __init__(self) -> None:
        self._parts: list[tuple[Batch, Indices, NDArray[np.uint64]]] = []
        self._cutoffs = np.zeros(0, np.uint64)  # [C]: no row with a higher key can be kept

    def offer(self, batch: Batch, labels: Indices, keys: NDArray[np.uint64]) -> None:
        unseen = max(0, int(labels.max()) + 1 - len(self._cutoffs))
        self._cutoffs = np.append(self._cutoffs, np.full(unseen, 2**64 - 1, np.uint64))
        rows = np.flatnonzero(keys <= self._cutoffs[labels])
        self._parts.append((batch.take(rows.tolist()), labels[rows], keys[rows]))
        room = len(self._cutoffs) * self._quota()
        if sum(len(part[1]) for part in self._parts) > 1.5 * room:
            self.sample()

    def sample(self) -> tuple[Batch, Indices]:
        """Give the kept rows and their labels."""
        batches, label_parts, key_parts = zip(*self._parts, strict=True)
        labels, keys = np.concatenate(label_parts), np.concatenate(key_parts)
        rows = lowest_of_each(keys, labels, self._quota())
        batch, labels, keys = Batch.join(batches).take(rows.tolist()), labels[rows], keys[rows]
        self._parts = [(batch, labels, keys)]
        counts = np.bincount(labels)
        full = np.flatnonzero(counts == self._quota())
        self._cutoffs[full] = keys[counts.cumsum()[full] - 1]
        return batch, labels

    def _quota(self) -> int:
        return sample_quota(len(self._cutoffs), self._parts[0][0].vectors.shape[1])


class Accumulator:
    """Takes batches of one modality. An exact copy within a class counts once.

    A row's key is the hash of its content, so neither the order of the rows nor the names of the
    items change the sample.
    """

    def __init__(self, seed: int, device: str = "cpu") -> None:
        self.counts: Counter[str] = Counter()  # with the copies; its order numbers the classes
        self.sampler = Sampler()
        self.moments: ClassMoments | None = None
        self._seed, self._device = seed, device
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
            batch, labels, keys = batch.take(new.tolist()), labels[new], keys[new]
        self.sampler.offer(batch, labels, keys)
        self._add_moments(torch.from_numpy(batch.vectors), torch.from_numpy(labels))

    def _add_moments(self, rows: torch.Tensor, labels: torch.Tensor) -> None:
        new = self._moments_of(rows, labels)
        if self.moments is not None:
            old = self.moments.classes
            padding = (0, 0, 0, len(self.counts) - len(old.count))  # for the classes new here
            fields = (old.count, old.mean, old.variance)
            padded = Moments(*(torch.nn.functional.pad(each, padding) for each in fields))
            new = replace(self.moments, classes=padded).merge(new)
        self.moments = new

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
