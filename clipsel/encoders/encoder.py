"""What turns pictures and texts into vectors."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from clipsel.items import Item, Vectors
from clipsel.log import Log


class Encoded(Struct, frozen=True, gc=False):
    """The unit vector of the content with this digest."""

    digest: bytes
    vector: Vectors
    cut: bool  # a part of the content was past the bound


class Encoder(Protocol):
    def encode(self, items: Sequence[Item], log: Log) -> list[Encoded | str]:
        """Each item's vector, or why it has none."""
