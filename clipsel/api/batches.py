"""A data set as batches of unit vectors, in the order of the input."""

from collections.abc import Iterator, Sequence

import numpy as np

from clipsel.api.space import Space
from clipsel.items import Batch, Item, Skip, split
from clipsel.log import Log
from clipsel.sources.dataset import Dataset
from clipsel.sources.stored import as_batch

_CHUNK_ITEMS = 8192  # the cores and the GPU wait for each other at the end of a chunk
_CLUSTER_CHUNK_ITEMS = 2**18  # each chunk is one Ray job, which starts its workers anew


def read_batches(dataset: Dataset, space: Space, log: Log) -> Iterator[Batch]:
    """Less what had to be skipped. Stored vectors never pass through the encoder."""
    step = _CLUSTER_CHUNK_ITEMS if space.settings.ray else _CHUNK_ITEMS
    for chunk in dataset.chunks(step, log):
        if isinstance(chunk, list):
            yield from embed_items(chunk, space, log)
        else:
            yield as_batch(chunk)


def embed_items(items: Sequence[Item], space: Space, log: Log) -> Iterator[Batch]:
    kept, vectors = [], []
    for item, outcome in zip(items, space.encoder.encode(items, log), strict=True):
        if isinstance(outcome, str):
            log.skip([Skip(item.name, outcome, item.label)])
            continue
        kept.append(item)
        vectors.append(outcome.vector)
        if outcome.cut:
            log.truncated.append(item.name)
    # The same batches with or without a cluster, so that sums round alike.
    for own, rows in zip(split(kept, _CHUNK_ITEMS), split(vectors, _CHUNK_ITEMS), strict=True):
        yield Batch(own, np.stack(rows))
