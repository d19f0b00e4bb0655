"""The phrases that pictures are described with, and their directions in a model's space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

import numpy as np

from clipsel.items import Vectors, unit_rows

_PROMPT = "a photo of a {}."
_WATERMARK_PROMPT = "a watermarked photo of a {}."
# The two prompts' difference is averaged over these, so that no subject is left in it.
_SUBJECTS = "dog car building chair meal tree person landscape shoe machine room toy".split()  # noqa: SIM905


@dataclass(frozen=True)
class Vocabulary:
    words: list[str]
    vectors: Vectors  # [F, D]: less what all words share
    own_words: list[str]  # the user's
    own_vectors: Vectors
    watermark: Vectors  # [D]: the way that a watermark moves a picture

    @classmethod
    def embedded(cls, embed: Callable[[list[str]], Vectors], own_words: Sequence[str]) -> Self:
        """`embed` turns texts into unit vectors [N, D]."""
        words, own = built_in_words(), list(dict.fromkeys(own_words))
        parts = [
            words + own,
            [_PROMPT.format(word) for word in words + own],
            [_PROMPT.format(subject) for subject in _SUBJECTS],
            [_WATERMARK_PROMPT.format(subject) for subject in _SUBJECTS],
        ]
        vectors = embed([text for part in parts for text in part])
        ends = np.cumsum([len(part) for part in parts])
        bare, prompted, plain, marked = np.split(vectors, ends[:-1])
        built_in, asked = np.split(unit_rows(bare + prompted), [len(words)])
        shared = built_in.mean(0)
        [watermark] = unit_rows((marked - plain).mean(0, keepdims=True))
        return cls(words, _evened(built_in - shared), own, _evened(asked - shared), watermark)


def _evened(vectors: Vectors) -> Vectors:
    """Halfway to unit length. Left as they are, a few long ones win everywhere; at unit length,
    vague words count as much as those that the model knows well."""
    return np.asarray(vectors / np.sqrt(np.linalg.norm(vectors, axis=1, keepdims=True)))


def built_in_words() -> list[str]:
    lines = files(__package__).joinpath("vocabulary.txt").read_text("utf-8").splitlines()
    return [word for line in lines if line and line[0] != "#" for word in line.split(", ")]
