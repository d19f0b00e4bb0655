"""Items as a report shows them."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from clipsel.decoding.pictures import thumbnail
from clipsel.errors import Unreadable
from clipsel.explaining.texts import text_of
from clipsel.items import Batch, Item
from clipsel.results.evidence import DimensionView, Exhibit
from clipsel.results.figures import Dimension

_THUMBNAIL_SIDE = 160
_VIEWED_DIMENSIONS, _ITEMS_AT_EACH_END = 3, 4


def exhibit(item: Item) -> Exhibit:
    """Only files that this run read itself are shown, never one that a vector file names."""
    if item.modality != "image":
        return Exhibit(item, text_of(item) or None, None)
    picture = item.path if item.picture is None else item.picture
    if picture is not None:
        with suppress(Unreadable):
            return Exhibit(item, None, thumbnail(picture, _THUMBNAIL_SIDE))
    return Exhibit(item, None, None)


def dimension_views(dimensions: Sequence[Dimension], sides: Sequence[Batch]) -> list[DimensionView]:
    items, views = [item for side in sides for item in side.items], []
    for dimension in dimensions[:_VIEWED_DIMENSIONS]:
        first, second = (side.vectors[:, dimension.dimension] for side in sides)
        order = np.concatenate([first, second]).argsort(kind="stable")
        lowest, highest = (
            [exhibit(items[row]) for row in end[:_ITEMS_AT_EACH_END]]
            for end in (order, order[::-1])
        )
        views.append(DimensionView(dimension, (first.tolist(), second.tolist()), lowest, highest))
    return views
