"""Pictures and texts as a model takes them: batches of windows, one or more for each item."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clipsel.decoding.preprocess import Preprocess
from clipsel.encoders.contents import read_picture
from clipsel.encoders.open_clip.tokenizer import Tokens
from clipsel.errors import Unreadable
from clipsel.items import Indices, split


class Inputs(NamedTuple):
    """N items, with their W windows in order."""

    places: list[int]  # [N], among the contents that were asked for
    digests: list[bytes]  # [N], empty unless the item was read from a file
    cut: list[bool]  # [N]
    counts: Indices  # [N], of windows
    windows: NDArray[Any]  # pixels [W, height, width, 3], or token ids [W, L]
    unread: dict[int, str]  # by place: why an item is not among them


def picture_inputs(contents: dict[int, Any], preprocess: Preprocess, draft: bool) -> Inputs:
    from clipsel.decoding.pictures import model_windows

    read, digests, unread = {}, [], {}
    for place, content in contents.items():
        try:
            digest, picture = read_picture(content)
            read[place] = model_windows(picture, preprocess, draft=draft)
            digests.append(digest)
        except Unreadable as error:
            unread[place] = str(error)
    pixels = [each.pixels for each in read.values()]
    return Inputs(
        places=list(read),
        digests=digests,
        cut=[each.cut for each in read.values()],
        counts=np.array([len(each) for each in pixels], np.intp),
        windows=np.concatenate(pixels) if pixels else np.empty(0),
        unread=unread,
    )


def text_inputs(
    tokens: Tokens, length_step: int, batch_tokens: int, batch_size: int | None
) -> Iterator[Inputs]:
    """A batch holds texts of one length, rounded up to a multiple of `length_step`."""
    context = tokens.ids.shape[1]
    lengths = np.minimum(context, np.ceil(tokens.lengths / length_step).astype(int) * length_step)
    starts = np.cumsum(tokens.counts) - tokens.counts
    for count, length in sorted(set(zip(tokens.counts.tolist(), lengths.tolist(), strict=True))):
        alike = np.flatnonzero((tokens.counts == count) & (lengths == length))
        rows = batch_size or batch_tokens / length
        for places in split(alike, math.ceil(rows / count)):
            windows = starts[places, None] + np.arange(count)
            yield Inputs(
                places=places.tolist(),
                digests=[b""] * len(places),
                cut=tokens.cut[places].tolist(),
                counts=tokens.counts[places],
                windows=tokens.ids[windows.ravel(), :length].astype(np.int64),
                unread={},
            )
