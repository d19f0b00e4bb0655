"""The former home of this name."""

from clipsel.explaining.vocabulary import text_of

__all__ = ["text_of"]
