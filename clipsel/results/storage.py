"""What `embed`, `apply` and `cache` report about stored vectors."""

from msgspec import Struct

from clipsel.items import Batch, ModelId, Skip


class Export(Struct, frozen=True):
    """What `embed` or `apply` made."""

    output: str | None
    count: int
    width: int
    model: ModelId | None
    skipped: list[Skip]
    truncated: list[str]
    batch: Batch | None  # the items and their vectors, where no output was named


class CacheInfo(Struct, frozen=True):
    path: str
    vectors: int
    bytes: int
    models: list[str]
