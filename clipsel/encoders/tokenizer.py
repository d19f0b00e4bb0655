"""The tokenizer turns a text into windows of token ids. It needs no torch or open_clip."""

import json
import math
import string
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from clipsel.decoding.texts import MAX_CHARACTERS, repaired
from clipsel.items import Flags, Indices, split

MAX_WINDOWS = 16  # bounds the cost of one text
UNREADABLE = (
    "the model's tokenizer lacks its script or emoji: use a model that has them, such as "
    "--model hf-hub:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
)
_VOCABULARY_FILE = "tokenizer.json"
_TEMPLATE_FILE = "template.json"

Cleaning = Literal["lower", "whitespace", "whitespace_underscore", "canonicalize"]

_TEXTS_AT_ONCE = 512  # the library keeps far more of each token than its id
_REMEMBERED_WORDS = 2**16  # a language's common words, in some megabytes
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Template(Struct, frozen=True):
    """A template is what a model was trained to see around a text's own tokens."""

    cleaning: Cleaning | None
    context: int
    start: list[int]
    end: list[int]
    padding: int | None  # None where the model sees nothing after the end
    tail: list[int] = []  # after the padding
    by_word: bool = False  # no token reaches across a space, or depends on what lies there
    prompt: str = ""  # starts the text, and each further window

    @property
    def room(self) -> int:
        return self.context - len(self.start) - len(self.end) - len(self.tail)

    def around(self, windows: list[list[int]]) -> tuple[NDArray[np.int32], Indices]:
        """Return the ids [W, context], and how many of each row the model sees."""
        sizes = np.array(list(map(len, windows)), np.intp)
        ids = np.full((len(windows), self.context), self.padding or 0, np.int32)
        ids[:, : len(self.start)] = self.start
        body = ids[:, len(self.start) :]
        is_text = np.arange(body.shape[1]) < sizes[:, None]
        body[is_text] = list(chain.from_iterable(windows))
        rows = np.arange(len(windows))
        seen = sizes if self.padding is None else np.full_like(sizes, self.room)
        for markers, starts in ((self.end, sizes), (self.tail, seen + len(self.end))):
            for offset, marker in enumerate(markers):
                body[rows, starts + offset] = marker
        return ids, seen + self.context - self.room


class Tokens(NamedTuple):
    """The tokens of N texts, with their W windows in order."""

    ids: NDArray[np.int32]  # [W, context]
    counts: Indices  # [N], of windows
    lengths: Indices  # [N], of each of a text's windows
    cut: Flags  # [N]: a part of the text was past the last window, or was never read
    unreadable: Flags  # [N]: the vocabulary lacks too much of the text


class _Vocabulary(Struct):
    """Each kind of model in a tokenizer.json names its unknown token in one of these ways."""

    unk_id: int | None = None
    unk_token: str | None = None


class _TokenizerFile(Struct):
    model: _Vocabulary


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        import tokenizers

        self._template = msgspec.json.decode((folder / _TEMPLATE_FILE).read_bytes(), type=Template)
        document = (folder / _VOCABULARY_FILE).read_bytes()
        self._backend = tokenizers.Tokenizer.from_buffer(document)
        vocabulary = msgspec.json.decode(document, type=_TokenizerFile).model
        self._unknown_id = vocabulary.unk_id
        if vocabulary.unk_token:
            self._unknown_id = self._backend.token_to_id(vocabulary.unk_token)
        self._backend.encode_special_tokens = True  # a marker in a user's text is plain text
        self._ids_of_word = lru_cache(_REMEMBERED_WORDS)(self._ids_of)
        self._prompt_tokens = len(self._ids_of(self._template.prompt.rstrip()))

    def __call__(self, texts: Sequence[str]) -> Tokens:
        parts = [self._tokens(part) for part in split(texts, _TEXTS_AT_ONCE) or [[]]]
        fields = zip(*parts, strict=True)
        return Tokens(*map(np.concatenate, fields))

    def _tokens(self, texts: Sequence[str]) -> Tokens:
        room = self._template.room
        prompt = self._template.prompt
        cleaning = self._template.cleaning
        each_ids = self._ids_of_each([prompt + _clean(text, cleaning) for text in texts])
        windows = [[ids] if len(ids) <= room else self._windows(ids) for ids in each_ids]
        ids, lengths = self._template.around(list(chain.from_iterable(windows)))
        counts = np.array(list(map(len, windows)), np.intp)
        own_tokens = np.array(list(map(len, each_ids))) - self._prompt_tokens
        cut = own_tokens > MAX_WINDOWS * (room - self._prompt_tokens)
        cut |= np.array(list(map(len, texts))) > MAX_CHARACTERS
        unreadable = np.array(list(map(self._is_unreadable, texts, each_ids)), bool)
        last_windows = np.cumsum(counts) - 1
        return Tokens(ids, counts, lengths[last_windows], cut, unreadable)

    def _is_unreadable(self, text: str, ids: list[int]) -> bool:
        """Tell whether a text with unknown tokens has no more known letters than unknown ones.

        All such texts would get nearly one vector. Digits count as letters.
        """
        if self._unknown_id is None or self._unknown_id not in ids:
            return False
        cleaned = _clean(text, self._template.cleaning)
        encoding = self._backend.encode(cleaned, add_special_tokens=False)
        unknown_letters = 0
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token == self._unknown_id:
                unknown_letters += _count_letters(cleaned[start:end])
        return 2 * unknown_letters >= _count_letters(cleaned)

    def _ids_of_each(self, texts: list[str]) -> list[list[int]]:
        if self._template.by_word:  # words repeat, and the library takes longer than a GPU's model
            return [list(chain(*map(self._ids_of_word, text.split()))) for text in texts]
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        return [each.ids for each in encodings]

    def _ids_of(self, word: str) -> list[int]:
        return list(self._backend.encode(word, add_special_tokens=False).ids)

    def _windows(self, ids: list[int]) -> list[list[int]]:
        """Cut a long text into the fewest windows, of one length so that they count alike."""
        prompt = ids[: self._prompt_tokens]
        own = ids[self._prompt_tokens :]
        room = self._template.room - len(prompt)
        kept = min(len(own), MAX_WINDOWS * room)
        count = math.ceil(kept / room)
        size = math.ceil(kept / count)
        starts = [(kept - size) * index // (count - 1) for index in range(count)]
        return [prompt + own[start : start + size] for start in starts]


def markers_of(backend: Any) -> tuple[list[int], list[int]]:
    """Switch off a library tokenizer's own framing, and return the ids before and after a text."""
    backend.no_padding()
    backend.no_truncation()
    example = backend.encode("a")
    own = [place for place, special in enumerate(example.special_tokens_mask) if not special]
    return example.ids[: own[0]], example.ids[own[-1] + 1 :]


def write_tokenizer(backend: Any, template: Template, folder: Path) -> None:
    document = json.loads(backend.to_str())
    if document["model"]["type"] == "Unigram":
        # It holds its markers as pieces too. With a space in it, a piece fits no text.
        pieces = document["model"]["vocab"]
        for token in document["added_tokens"]:
            if token["special"] and token["id"] < len(pieces):
                token["content"] = " " + token["content"]
                pieces[token["id"]][0] = token["content"]
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    (folder / _VOCABULARY_FILE).write_text(text, encoding="utf-8")
    (folder / _TEMPLATE_FILE).write_bytes(msgspec.json.encode(template))


def find_tokenizer(folders: Iterable[Path]) -> Tokenizer | None:
    """Open the tokenizer of the first of these folders that holds a sound one."""
    for folder in folders:
        with suppress(OSError, ValueError):
            return Tokenizer(folder)
    return None


def _count_letters(text: str) -> int:
    return sum(character.isalnum() for character in text)


def _clean(text: str, cleaning: Cleaning | None) -> str:
    """Clean a text as the model's were cleaned in training."""
    if cleaning is None:
        return text
    text = repaired(text)
    if cleaning in ("canonicalize", "whitespace_underscore"):
        text = text.replace("_", " ")
    if cleaning == "canonicalize":
        text = text.translate(_NO_PUNCTUATION)
    if cleaning in ("canonicalize", "lower"):
        text = text.lower()
    return " ".join(text.split())
