"""The former home of this name."""

from clipsel.explaining.maps import project

__all__ = ["project"]
