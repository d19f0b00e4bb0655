"""A data set as batches of unit vectors, in the order of the input."""

from collections.abc import Iterator, Sequence

import numpy as np

from clipsel.api.space import EmbeddingSpace
from clipsel.items import Batch, Item, Skip, Vectors, split
from clipsel.log import RunLog
from clipsel.sources.dataset import Dataset
from clipsel.sources.records import as_items

_CHUNK_ITEMS = 8192  # the cores and the GPU wait for each other at the end of a chunk
_CLUSTER_CHUNK_ITEMS = 2**18  # each chunk is one Ray job, which starts its workers anew


def read_batches(dataset: Dataset, space: EmbeddingSpace, log: RunLog) -> Iterator[Batch]:
    """Yield all items that can be read. Stored vectors never pass through the encoder."""
    step = _CLUSTER_CHUNK_ITEMS if space.settings.ray else _CHUNK_ITEMS
    for chunk in dataset.chunks(step, log):
        if isinstance(chunk, list):
            yield from embed_items(chunk, space, log)
        else:
            yield Batch(as_items(chunk), chunk["embeddings"])


def embed_items(
    entries: Sequence[Item | Skip], space: EmbeddingSpace, log: RunLog
) -> Iterator[Batch]:
    """Embed the items, and log those that fail. A skip that is passed on overtakes no item."""
    items = [entry for entry in entries if isinstance(entry, Item)]
    outcomes = iter(space.encode(items, log) if items else ())
    kept: list[Item] = []
    vectors: list[Vectors] = []
    for entry in entries:
        if isinstance(entry, Item):
            outcome = next(outcomes)
            if not isinstance(outcome, str):
                kept.append(entry)
                vectors.append(outcome.vector)
                if outcome.cut:
                    log.truncated.append(entry.name)
                continue
            entry = Skip(entry.name, outcome, entry.label)
        if log.on_skip:
            yield from _batches(kept, vectors)
            kept, vectors = [], []
        log.skip([entry])
    yield from _batches(kept, vectors)


def _batches(items: list[Item], vectors: list[Vectors]) -> Iterator[Batch]:
    # The same batches with or without a cluster, so that sums round alike.
    for own, rows in zip(split(items, _CHUNK_ITEMS), split(vectors, _CHUNK_ITEMS), strict=True):
        yield Batch(own, np.stack(rows))
