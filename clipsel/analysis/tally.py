"""One pass over a stream of vectors: exact moments of every row, and a bounded seeded sample."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from clipsel.analysis.moments import ClassMoments, Moments, scatter_between
from clipsel.items import Batch, Item

SAMPLE_ROWS = 10_000  # for all classes together
_LEAST_SAMPLE_ROWS = 50  # for one class
_LEAST_DEVICE_ROWS = 4096  # a smaller chunk is summed before it would reach the GPU


@dataclass(frozen=True)
class _Sample:
    batch: Batch
    keys: NDArray[np.uint64]

    def lowest(self, count: int) -> "_Sample":
        rows = np.argsort(self.keys, kind="stable")[:count]
        return _Sample(self.batch.take(rows.tolist()), self.keys[rows])


class Tally:
    """Feed it batches of one modality; memory does not follow the number of rows.

    The sample holds the rows whose content hashes lowest, so neither the order of the rows nor
    the names of the items change it.
    """

    def __init__(self, seed: int, device: str = "cpu") -> None:
        self._seed, self._device = seed, device
        self._moments: dict[str, Moments] = {}
        self._scatter = torch.zeros((), dtype=torch.float64)
        self._samples: dict[str, list[_Sample]] = defaultdict(list)
        self._cutoffs: dict[str, int] = {}

    @property
    def counts(self) -> dict[str, int]:
        return {label: int(moments.count) for label, moments in self._moments.items()}

    def add(self, batch: Batch) -> None:
        parts = dict(batch.split_by("label"))
        device = self._device if len(batch.items) >= _LEAST_DEVICE_ROWS else "cpu"
        new = ClassMoments.of([torch.from_numpy(p.vectors).to(device) for p in parts.values()])
        self._scatter = self._scatter + new.scatter.cpu().double()
        for index, (label, part) in enumerate(parts.items()):
            moments = new.classes[index].cpu()
            if label in self._moments:
                self._scatter += scatter_between(self._moments[label], moments)
                moments = self._moments[label].merge(moments)
            self._moments[label] = moments
            self._offer(label, part)

    def moments(self, classes: Sequence[str]) -> ClassMoments:
        return ClassMoments(Moments.stack([self._moments[c] for c in classes]), self._scatter)

    def sample(self, label: str) -> Batch:
        """The class's sampled rows, in an order that rounding in the vectors hardly changes."""
        batch = self._shrink(label).batch
        direction = np.random.default_rng(self._seed).normal(size=batch.vectors.shape[1])
        return batch.take(np.argsort((batch.vectors * direction).sum(1), kind="stable").tolist())

    def items(self) -> list[Item]:
        return [item for label in self._moments for item in self.sample(label).items]

    def _offer(self, label: str, batch: Batch) -> None:
        bits = batch.vectors.view(np.uint32)
        factors = np.random.default_rng(self._seed).integers(2**64, size=bits.shape[1], dtype="u8")
        keys = np.einsum("nd,d->n", bits, factors)  # a random linear hash, modulo 2**64
        rows = np.flatnonzero(keys <= self._cutoffs.get(label, 2**64 - 1))
        self._samples[label].append(_Sample(batch.take(rows.tolist()), keys[rows]))
        if sum(len(sample.keys) for sample in self._samples[label]) > 2 * self._quota():
            self._cutoffs[label] = int(self._shrink(label).keys[-1])

    def _quota(self) -> int:
        return max(_LEAST_SAMPLE_ROWS, SAMPLE_ROWS // max(2, len(self._moments)))

    def _shrink(self, label: str) -> _Sample:
        parts = self._samples[label]
        keys = np.concatenate([part.keys for part in parts])
        parts[:] = [_Sample(Batch.join([part.batch for part in parts]), keys).lowest(self._quota())]
        return parts[0]
