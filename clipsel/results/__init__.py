"""What the commands find. The JSON documents are these types."""

from msgspec import Struct


class CacheInfo(Struct, frozen=True):
    path: str
    vectors: int
    bytes: int
    models: list[str]
