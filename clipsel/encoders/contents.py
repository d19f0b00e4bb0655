"""The former home of these names."""

from clipsel.encoders.encoder import digest_of

__all__ = ["digest_of"]
