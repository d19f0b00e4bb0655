"""From sources to unit vectors: listing, decoding, the cache and the model."""
