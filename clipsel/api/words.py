"""The former home of this name."""

from clipsel.api.vocabulary import vocabulary_at_hand

__all__ = ["vocabulary_at_hand"]
