"""What `cache` finds."""

from msgspec import Struct


class CacheInfo(Struct, frozen=True):
    path: str
    vectors: int
    bytes: int
    models: list[str]
