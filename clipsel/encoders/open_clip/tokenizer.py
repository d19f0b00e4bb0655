"""A text to the windows of token ids that a model sees. It needs no torch or open_clip."""

import html
import math
import re
import string
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

MAX_WINDOWS = 16
VOCABULARY_FILE, FRAME_FILE = "tokenizer.json", "frame.json"

Cleaning = Literal["lower", "whitespace", "whitespace_underscore", "canonicalize"]

_TEXTS_AT_ONCE = 512  # the library keeps far more of each token than its id
_REMEMBERED_WORDS = 2**16
_NEEDS_REPAIR = re.compile(r"[^ -~]|&")  # ftfy leaves other ASCII as it is, but takes its time
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Frame(Struct, frozen=True):
    """What a model was trained to see around a text's own tokens."""

    cleaning: Cleaning | None
    context: int
    start: list[int]
    end: list[int]
    padding: int | None  # None where the model sees nothing after the end
    tail: list[int] = []  # after the padding
    by_word: bool = False  # no token reaches across a space, or depends on what lies there

    @property
    def room(self) -> int:
        return self.context - len(self.start) - len(self.end) - len(self.tail)

    def around(self, ids: list[int]) -> list[int]:
        padding = [] if self.padding is None else [self.padding] * (self.room - len(ids))
        return [*self.start, *ids, *self.end, *padding, *self.tail]


class Tokens(NamedTuple):
    windows: list[list[int]]
    cut: bool  # some were past the last window


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        import tokenizers

        self._frame = msgspec.json.decode((folder / FRAME_FILE).read_bytes(), type=Frame)
        self.context = self._frame.context
        self._backend = tokenizers.Tokenizer.from_buffer((folder / VOCABULARY_FILE).read_bytes())
        self._backend.encode_special_tokens = True  # a marker in a user's text is plain text
        self._ids_of_word = lru_cache(_REMEMBERED_WORDS)(self._ids_of)

    def __call__(self, texts: Sequence[str]) -> Iterator[Tokens]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            part = texts[start : start + _TEXTS_AT_ONCE]
            cleaned = [_clean(text, self._frame.cleaning) for text in part]
            yield from map(self._windows, self._ids_of_each(cleaned))

    def _ids_of_each(self, texts: list[str]) -> list[list[int]]:
        if self._frame.by_word:  # words repeat, and the library takes longer than a GPU's model
            return [list(chain(*map(self._ids_of_word, text.split()))) for text in texts]
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        return [each.ids for each in encodings]

    def _ids_of(self, word: str) -> list[int]:
        return list(self._backend.encode(word, add_special_tokens=False).ids)

    def _windows(self, ids: list[int]) -> Tokens:
        """As few windows as hold the text, and of one length, so that they count alike."""
        frame = self._frame
        if len(ids) <= frame.room:
            return Tokens([frame.around(ids)], cut=False)
        kept = min(len(ids), MAX_WINDOWS * frame.room)
        count = math.ceil(kept / frame.room)
        size = math.ceil(kept / count)
        starts = [(kept - size) * index // (count - 1) for index in range(count)]
        windows = [frame.around(ids[start : start + size]) for start in starts]
        return Tokens(windows, cut=kept < len(ids))


def _clean(text: str, cleaning: Cleaning | None) -> str:
    """The cleaning that the model was trained with."""
    if cleaning is None:
        return text
    if _NEEDS_REPAIR.search(text):
        import ftfy

        text = html.unescape(html.unescape(ftfy.fix_text(text)))
    if cleaning in ("canonicalize", "whitespace_underscore"):
        text = text.replace("_", " ")
    if cleaning == "canonicalize":
        text = text.translate(_NO_PUNCTUATION)
    if cleaning in ("canonicalize", "lower"):
        text = text.lower()
    return " ".join(text.split())
