"""clipsel cache."""

from clipsel.encoders.cache import Cache
from clipsel.results.cache_info import CacheInfo


def cache_info() -> CacheInfo:
    """Where the cache is, and what it holds."""
    return Cache().info()


def cache_clear(*, everything: bool = False) -> CacheInfo:
    """Remove the cached vectors, and with `everything` the prepared models too."""
    cache = Cache()
    cache.clear(engines=everything)
    return cache.info()
