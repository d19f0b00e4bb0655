"""What turns pictures and texts into vectors."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec import Struct

from clipsel.encoders.contents import Content
from clipsel.items import Modality, Vectors


class Encoded(Struct, frozen=True, gc=False):
    """A unit vector."""

    digest: bytes  # of a file's bytes as they were read; it may have changed since it was listed
    vector: Vectors
    cut: bool  # a part of the content was past the bound
    device: str = ""  # the kind that made it: cpu or cuda


Outcomes = dict[int, Encoded | str]  # by place in the input: the vector, or why there is none


class Encoder(Protocol):
    def encode(self, modality: Modality, contents: Sequence[Content]) -> Iterator[Outcomes]:
        """One outcome for each content, in batches as they finish."""
