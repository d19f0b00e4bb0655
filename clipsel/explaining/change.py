"""The former home of this name."""

from clipsel.explaining.words import describe_change

__all__ = ["describe_change"]
