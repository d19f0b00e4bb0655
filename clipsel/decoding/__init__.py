"""Decoding turns bytes into the pixels and the words that a person would see."""

from typing import Literal

from msgspec import Struct

RAW = "a camera's RAW file, of which only the preview could be read: export it as JPEG or TIFF"
RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2")


class Preprocess(Struct, frozen=True):
    """These settings say how a model wants its pictures."""

    size: tuple[int, int]  # height, width
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    interpolation: Literal["bicubic", "bilinear", "random"]
    resize_mode: Literal["shortest", "longest", "squash", "whole"]  # the last: even a long one
    fill_color: int
