"""How a model wants its pictures."""

from typing import Literal

from msgspec import Struct


class Preprocess(Struct, frozen=True):
    size: tuple[int, int]  # height, width
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    interpolation: Literal["bicubic", "bilinear", "random"]
    resize_mode: Literal["shortest", "longest", "squash"]
    fill_color: int
