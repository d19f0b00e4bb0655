"""Gathers tagged items. One that stands in several rows counts once, with the tags of them all."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from clipsel.errors import InputError
from clipsel.items import Batch, Item, SeenKeys, Vectors, content_keys
from clipsel.log import RunLog
from clipsel.tag_labels import label_with, tags_of

_OVERFILL = 1.5  # times the sample's size: items pile up this far, so that sorting them is rare


class Tagged(NamedTuple):
    items: list[Item]  # in the order of their keys, which the order of the rows does not change
    tag_sets: list[frozenset[str]]
    values: Vectors  # [N, ...]: what was kept of each item's vector
    rows: int  # that were read, with copies and those outside the sample
    sampled: bool
    seen: SeenKeys


class _Entry(NamedTuple):
    item: Item
    tags: frozenset[str]
    values: Vectors


def gather(
    batches: Iterable[Batch],
    keep: Callable[[Batch], Vectors],
    separator: str | None,
    seed: int,
    log: RunLog,
    most: int | None = None,
) -> Tagged:
    """Take all distinct items, or a seeded sample of `most` of them."""
    entries: dict[int, _Entry] = {}
    seen = SeenKeys()
    rows = 0
    sampled = False
    for batch in batches:
        rows += len(batch.items)
        keys = content_keys(batch.vectors, seed)
        seen.add(keys, np.zeros(len(keys), np.intp))
        for key, item, values in zip(keys.tolist(), batch.items, keep(batch), strict=True):
            tags = tags_of(item.label, separator)
            if key in entries:
                entries[key] = entries[key]._replace(tags=entries[key].tags | tags)
            else:
                entries[key] = _Entry(item, tags, values.copy())  # a view would hold its batch
        if most and len(entries) > _OVERFILL * most:
            entries = {key: entries[key] for key in sorted(entries)[:most]}
            sampled = True
    if not entries:
        faults = [skip for skip in log.skipped if not skip.harmless]
        raise InputError(f"no tagged item could be read. {faults[0] if faults else ''}".strip())

    kept = [entries[key] for key in sorted(entries)[:most]]
    return Tagged(
        items=[replace(each.item, label=label_with(each.tags)) for each in kept],
        tag_sets=[each.tags for each in kept],
        values=np.stack([each.values for each in kept]),
        rows=rows,
        sampled=sampled or len(kept) < len(entries),
        seen=seen,
    )
