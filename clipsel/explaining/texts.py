"""Items' texts, and their length as a trait."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from clipsel.decoding.texts import read_text
from clipsel.errors import Unreadable
from clipsel.explaining.trait import Trait
from clipsel.items import Item


def text_of(item: Item) -> str:
    """Empty for a stored vector, and for a file that has gone since it was embedded."""
    if item.path and not item.text:
        with suppress(Unreadable):
            return read_text(item.path)
    return item.text or ""


def length_trait(items: Sequence[Item]) -> Trait:
    lengths = [len(text_of(item)) or np.nan for item in items]
    return Trait("length", "longer", "shorter", np.log(1.3), np.log(lengths))
