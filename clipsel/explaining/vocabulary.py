"""Words serve as features: pictures fit the vocabulary's vectors, and texts hold phrases."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from itertools import compress
from typing import Self

import numpy as np

from clipsel.decoding.texts import read_text
from clipsel.errors import Unreadable
from clipsel.explaining.permutation import Floats
from clipsel.items import Flags, Item, Vectors, unit_rows

_PROMPT = "a photo of a {}."
_WATERMARK_PROMPT = "a watermarked photo of a {}."
# The two prompts' difference is averaged over these, so that no subject is left in it.
_SUBJECTS = "dog car building chair meal tree person landscape shoe machine room toy".split()  # noqa: SIM905
_SYNONYM_COSINE = 0.75  # sweater and sweatshirt have 0.81, oak and elm 0.73
# A word should be in a class's pictures, and not merely absent from the other's.
_PRESENCE_WEIGHT = 2.0
_BEST_FITS = 10  # words of a picture: room for its subject and that subject's synonyms
_SYNONYM_CORRELATION = 0.7  # two phrases then share half their variance
_LEAST_STEM = 4  # "transfers" says what "transfer" does, but "item" not what "it" does
_LONGEST_PHRASE = 3  # tokens: longer phrases seldom come twice
_LEAST_TEXTS = 3  # a rarer phrase cannot pass the test, and would only raise its bar
_MOST_PHRASES = 2000  # bounds the table of texts by phrases
_EXAMPLES = 2  # texts that are shown for a phrase: more would crowd out the next phrase
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese: each character is a token
_PUNCTUATION = r"!-&(-/:-@\[-`{-~¡«»¿\u2010-\u2027\u3001-\u3011\uff01-\uff0f\uff1a-\uff1f"
_LETTER = rf"[^\s'{_PUNCTUATION}{_UNSPACED}]"
_TOKEN = re.compile(rf"[{_UNSPACED}]|{_LETTER}+(?:'{_LETTER}+)*")
_NEEDLESS_SPACE = re.compile(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")


@dataclass(frozen=True)
class Vocabulary:
    """The phrases that describe pictures, with their directions in one model's space."""

    words: list[str]
    vectors: Vectors  # [F, D]: less what all words share
    own_words: list[str]  # the user's
    own_vectors: Vectors
    watermark: Vectors  # [D]: the way that a watermark moves a picture

    @classmethod
    def embedded(cls, embed: Callable[[list[str]], Vectors], own: list[str]) -> Self:
        """Embed the built-in words and the user's. `embed` turns texts into unit vectors [N, D]."""
        words = built_in_words()
        prompted = embed([_PROMPT.format(word) for word in words + own + _SUBJECTS])
        built_in, asked, plain = np.split(prompted, [len(words), len(words + own)])
        marked = embed([_WATERMARK_PROMPT.format(subject) for subject in _SUBJECTS])
        [watermark] = unit_rows((marked - plain).mean(0, keepdims=True))
        shared = built_in.mean(0)
        return cls(
            words=words,
            vectors=_evened(built_in - shared),
            own_words=own,
            own_vectors=_evened(asked - shared),
            watermark=watermark,
        )


def _evened(vectors: Vectors) -> Vectors:
    """Scale halfway to unit length, so that neither a few long words nor vague ones win."""
    return np.asarray(vectors / np.sqrt(np.linalg.norm(vectors, axis=1, keepdims=True)))


def built_in_words() -> list[str]:
    lines = files(__package__).joinpath("vocabulary.txt").read_text("utf-8").splitlines()
    listings = [line for line in lines if line and not line.startswith("#")]
    return [word for line in listings for word in line.split(", ")]


class PictureLexicon:
    """Its values [U, F] say how well each word fits each picture."""

    def __init__(self, words: list[str], directions: Vectors, pictures: Vectors) -> None:
        self.words = words
        self._directions = directions  # [F, D]
        self._pictures = pictures  # [U, D]
        self.values: Floats = pictures @ directions.T

    def merits(self, side: Floats, other: Floats) -> Floats:
        """Rate how well each word [F] marks a side. The sides are weights [U] that sum to one."""
        mean = side @ self._pictures
        other_mean = other @ self._pictures
        difference, presence = unit_rows(np.stack([mean - other_mean, mean]))
        return np.asarray(self._directions @ (difference + _PRESENCE_WEIGHT * presence))

    def alike(self, first: int, second: int) -> bool:
        one, other = unit_rows(self._directions[[first, second]])
        return bool(one @ other > _SYNONYM_COSINE)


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


class TextLexicon:
    """Its values [U, F] are one where a text holds a phrase."""

    def __init__(self, texts: Sequence[str], words: list[str] | None = None) -> None:
        """Without `words`, take the commonest phrases. No label has a say, so tests stay exact."""
        spaced = list(map(_spaced, texts))
        self.words = _commonest_phrases(spaced) if words is None else words
        self._texts = texts
        wanted = list(map(_spaced, self.words))
        holds = [[phrase in text for phrase in wanted] for text in spaced]
        self.values: Floats = np.array(holds, np.float32)

    def merits(self, side: Floats, other: Floats) -> Floats:
        """Rate in standard deviations, or the commonest small words would lead."""
        spread = np.maximum(self.values.std(0), 1e-6)
        return np.asarray((side - other) @ self.values / spread)

    def alike(self, first: int, second: int) -> bool:
        phrases = [_spaced(self.words[first]), _spaced(self.words[second])]
        shorter, longer = sorted(phrases, key=len)
        correlation = np.corrcoef(self.values[:, first], self.values[:, second])[0, 1]
        stem = shorter.rstrip() if len(shorter.strip()) >= _LEAST_STEM else shorter
        return stem in longer or bool(correlation > _SYNONYM_CORRELATION)

    def examples(self, word: int, inside: Flags) -> list[str]:
        holding = compress(self._texts, self.values[:, word] * inside)
        return sorted(holding, key=len)[:_EXAMPLES]


def text_of(item: Item) -> str:
    """Return an item's text, which is empty for a stored vector or a file that has gone."""
    if item.path and not item.text:
        with suppress(Unreadable):
            return read_text(item.path)
    return item.text or ""


def _spaced(text: str) -> str:
    """Return a form in which `in` finds whole words only."""
    tokens = _TOKEN.findall(text.lower().replace("\u2019", "'"))
    return f" {' '.join(tokens)} "


def _commonest_phrases(spaced_texts: Sequence[str]) -> list[str]:
    counts = Counter(phrase for text in spaced_texts for phrase in _phrases(text.split()))
    common = [each for each, count in counts.most_common(_MOST_PHRASES) if count >= _LEAST_TEXTS]
    common.sort(key=len, reverse=True)  # of phrases that always go together, the longest
    return [_NEEDLESS_SPACE.sub("", phrase) for phrase in common]


def _phrases(tokens: list[str]) -> dict[str, None]:
    """List each phrase once, in an order that does not depend on the process's hash seed."""
    return dict.fromkeys(
        " ".join(tokens[start : start + length])
        for length in range(1, _LONGEST_PHRASE + 1)
        for start in range(len(tokens) - length + 1)
    )
