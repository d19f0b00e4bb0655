"""Words as features of a sample's rows: pictures by their vectors, texts by what they say."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Protocol, Self

import numpy as np

from clipsel.explaining.sample import Floats
from clipsel.items import Vectors, unit_rows

_SYNONYM_COSINE = 0.75  # sweater and sweatshirt have 0.81, oak and elm 0.73
# A word should be in a class's pictures, and not merely absent from the other's.
_PRESENCE_WEIGHT, _PRESENT_WORDS = 2.0, 100
_BEST_FITS = 10
_SYNONYM_CORRELATION = 0.7
_LEAST_STEM = 4  # "transfers" says what "transfer" does, but "item" not what "it" does
_LONGEST_PHRASE = 3
_LEAST_TEXTS = 3
_MOST_PHRASES = 2000
_EXAMPLES = 2
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese: each character is a token
_PUNCTUATION = r"!-&(-/:-@\[-`{-~¡«»¿\u2010-\u2027\u3001-\u3011\uff01-\uff0f\uff1a-\uff1f"
_LETTER = rf"[^\s'{_PUNCTUATION}{_UNSPACED}]"
_TOKEN = re.compile(rf"[{_UNSPACED}]|{_LETTER}+(?:'{_LETTER}+)*")
_NEEDLESS_SPACE = re.compile(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")


class Lexicon(Protocol):
    words: list[str]
    values: Floats  # [U, F]: how well each word fits each row

    def merits(self, side: Floats, other: Floats) -> Floats:
        """How well each word [F] marks a side. The sides are weights [U] that sum to one."""

    def alike(self, first: int, second: int) -> bool:
        """Whether two words say the same."""

    def examples(self, word: int, side: Floats) -> list[str]:
        """Texts of that side which hold the word."""


class PictureLexicon:
    def __init__(self, words: list[str], directions: Vectors, pictures: Vectors) -> None:
        self.words, self._directions, self._pictures = words, directions, pictures
        self.values: Floats = pictures @ directions.T

    def merits(self, side: Floats, other: Floats) -> Floats:
        mean = side @ self._pictures
        difference, presence = unit_rows(np.stack([mean - other @ self._pictures, mean]))
        fits = self._directions @ presence
        merits = self._directions @ difference + _PRESENCE_WEIGHT * fits
        merits[np.argsort(-fits)[_PRESENT_WORDS:]] = -np.inf
        return np.asarray(merits)

    def alike(self, first: int, second: int) -> bool:
        one, other = unit_rows(self._directions[[first, second]])
        return bool(one @ other > _SYNONYM_COSINE)

    def examples(self, word: int, side: Floats) -> list[str]:
        return []


class SubjectLexicon(PictureLexicon):
    """A word counts only for the pictures that it is among the best fits of.

    This finds a subject that a few of the pictures have, which would drown in the others' noise.
    """

    def __init__(self, words: list[str], directions: Vectors, pictures: Vectors) -> None:
        super().__init__(words, directions, pictures)
        least = np.partition(self.values, -_BEST_FITS, axis=1)[:, [-_BEST_FITS]]
        self.values = np.maximum(self.values - least, 0)

    def merits(self, side: Floats, other: Floats) -> Floats:
        return (side - other) @ self.values


@dataclass
class TextLexicon:
    words: list[str]
    values: Floats  # one where the text holds the phrase
    texts: Sequence[str]

    @classmethod
    def common_in(cls, texts: Sequence[str]) -> Self:
        """The commonest phrases. They are chosen without the labels, so tests stay exact."""
        held = [_phrases(text) for text in texts]
        counts = Counter(phrase for phrases in held for phrase in phrases)
        words = [word for word, count in counts.most_common(_MOST_PHRASES) if count >= _LEAST_TEXTS]
        words.sort(key=len, reverse=True)  # of phrases that always go together, the longest wins
        values = np.array([[word in phrases for word in words] for phrases in held], np.float32)
        return cls([_NEEDLESS_SPACE.sub("", word) for word in words], values, texts)

    @classmethod
    def of(cls, words: list[str], texts: Sequence[str]) -> Self:
        wanted = [_spaced(word) for word in words]
        values = [[word in text for word in wanted] for text in map(_spaced, texts)]
        return cls(words, np.array(values, np.float32), texts)

    def merits(self, side: Floats, other: Floats) -> Floats:
        """In standard deviations, or the commonest small words would lead."""
        return np.asarray((side - other) @ self.values / np.maximum(self.values.std(0), 1e-6))

    def alike(self, first: int, second: int) -> bool:
        shorter, longer = sorted((_spaced(self.words[word]) for word in (first, second)), key=len)
        correlation = np.corrcoef(self.values[:, first], self.values[:, second])[0, 1]
        stem = shorter.rstrip() if len(shorter.strip()) >= _LEAST_STEM else shorter
        return stem in longer or bool(correlation > _SYNONYM_CORRELATION)

    def examples(self, word: int, side: Floats) -> list[str]:
        holding = compress(self.texts, self.values[:, word] * side > 0)
        return sorted(holding, key=len)[:_EXAMPLES]


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.lower().replace("\u2019", "'"))


def _spaced(text: str) -> str:
    """A form in which `in` finds whole words only."""
    return f" {' '.join(_tokens(text))} "


def _phrases(text: str) -> dict[str, None]:
    """Each once, in an order that does not depend on the process's hash seed."""
    tokens = _tokens(text)
    return dict.fromkeys(
        " ".join(tokens[start : start + length])
        for length in range(1, _LONGEST_PHRASE + 1)
        for start in range(len(tokens) - length + 1)
    )
