"""The former home of this name."""

from clipsel.explaining.maps import held_out_map

__all__ = ["held_out_map"]
