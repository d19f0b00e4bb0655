"""What the review page shows, and what it may change, for yes or no and for any list of names."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from clipsel.decoding.texts import read_with_line_breaks
from clipsel.errors import Unreadable
from clipsel.files import plain
from clipsel.finding.answers import Answers, Change
from clipsel.finding.search import PAGE
from clipsel.finding.session import shown_text
from clipsel.items import Item

Document = dict[str, Any]

_GALLERY_TILES = 60  # at a time: whole rows of 2 to 6 tiles, which load in a moment


class Guess(NamedTuple):
    """What the result says of one item."""

    label: str
    probability: float | None


class Hint(NamedTuple):
    """What helps to name an item."""

    kin: Sequence[int] = ()  # a few rows of its kind
    words: Sequence[str] = ()


class Subject(Protocol):
    """What a review is about: a search, or a sorting."""

    answers: Answers
    heading: str
    examples: Sequence[Item]  # shown under the heading
    takes_names: bool  # a label is any name, and not yes or no

    def names(self) -> list[str]: ...

    def questions(self, count: int) -> list[int]: ...

    def hints(self, rows: Sequence[int]) -> list[Hint]: ...

    def results(self, label: str) -> Sequence[int]:
        """List the rows that get this label, or any for '', the least certain first."""

    def guesses(self, rows: Sequence[int]) -> list[Guess]: ...

    def doubts(self, rows: Sequence[int]) -> Sequence[float]:
        """Say how much the other items speak against each of these rows' own answers."""

    def summary(self) -> list[str]: ...

    def obstacle(self) -> str:
        """Say which output could not be written yet, if any."""


class Review:
    """One review, which several tabs may show at once."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._answers = subject.answers
        # A fit can take seconds, and must not hold a save up.
        self.saving = threading.Lock()
        self.fitting = threading.Lock()
        self._posed: set[int] = set()
        self._turn_page()

    def item(self, row: int) -> Item | None:
        """Return an item of the pile, or after those an example."""
        items = self._answers.items
        if row < len(items):
            return items[row]
        examples = self._subject.examples
        return examples[row - len(items)] if row - len(items) < len(examples) else None

    def state(self) -> Document:
        with self.saving:
            self._answers.refresh()
            labels = self._answers.labels
            replaced = list(self._answers.replaced.items())
        size = len(self._answers.items)
        return {
            "heading": self._subject.heading,
            "examples": [self._card(size + place) for place in range(len(self._subject.examples))],
            "takesNames": self._subject.takes_names,
            "names": self._subject.names(),
            "size": size,
            "page": self._cards,
            "labels": {str(row): label for row, label in labels.items() if label},
            "replaced": [{"row": row, "label": label} for row, label in replaced],
        }

    def save(self, changes: dict[int, Change]) -> Document:
        """Save labels. The rest of their page is saved as waiting, so a later run resumes it."""
        page = self._page
        with self.saving:
            questions = self._posed.intersection(changes)
            self._answers.ask(page if questions.intersection(page) else sorted(questions))
            conflicts = self._answers.save(changes)
        return self.state() | {"conflicts": conflicts}

    def next(self, seen: list[int]) -> Document:
        """Turn the page, unless another tab has already done so."""
        with self.fitting:
            if seen == self._page:
                self._turn_page()
        return self.state()

    def accept_replacements(self) -> Document:
        with self.saving:
            self._answers.replaced = {}
        return self.state()

    def summary(self) -> Document:
        with self.fitting:
            return {"sentences": self._subject.summary(), "obstacle": self._subject.obstacle()}

    def gallery(self, *, of_answers: bool, label: str, start: int) -> Document:
        """Give a part of the result, or of the person's own answers, the least certain first."""
        with self.fitting:
            rows = self._answered(label) if of_answers else self._subject.results(label)
            shown = [int(row) for row in rows[start : start + _GALLERY_TILES]]
            guesses = self._subject.guesses(shown)
            hints = self._subject.hints(shown)
        cards = [self._card(row) for row in shown]
        for card, guess, hint in zip(cards, guesses, hints, strict=True):
            card["guess"] = guess._asdict()
            card["words"] = list(hint.words)
        return {"cards": cards, "total": len(rows), "step": _GALLERY_TILES}

    def _answered(self, label: str) -> list[int]:
        labels = self._answers.labels
        rows = [row for row, own in labels.items() if own and label in ("", own)]
        doubts = dict(zip(rows, self._subject.doubts(rows), strict=True))
        return sorted(rows, key=lambda row: -doubts[row])

    def _turn_page(self) -> None:
        page = self._answers.waiting[:PAGE] or self._subject.questions(PAGE)
        cards = [self._card(row) for row in page]
        for card, hint in zip(cards, self._subject.hints(page), strict=True):
            card["kin"] = [self._card(row) for row in hint.kin]
            card["words"] = list(hint.words)
        self._posed = self._posed.union(page)
        self._page = page
        self._cards = cards

    def _card(self, row: int) -> Document:
        item = self.item(row)
        assert item is not None
        return {
            "row": row,
            "name": plain(item.name),
            "text": _text_to_read(item),
            "picture": item.picture_source is not None,
        }


def _text_to_read(item: Item) -> str | None:
    lines = item.lines
    if item.modality == "text" and item.text is None and item.path:
        with suppress(Unreadable):
            lines = read_with_line_breaks(item.path)
    return lines or shown_text(item)
