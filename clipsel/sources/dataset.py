"""All that the user named for one purpose, as one stream of labelled items."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Union

from numpy.typing import NDArray

from clipsel.decoding.texts import tidy
from clipsel.errors import InputError
from clipsel.files import StrPath, printable_path
from clipsel.items import Item, Origin, Skip
from clipsel.log import Log
from clipsel.settings import Settings
from clipsel.sources import lists
from clipsel.sources.checks import check_labels, too_few_classes
from clipsel.sources.columns import ITEMS, PATHS, Columns
from clipsel.sources.corrections import Corrections
from clipsel.sources.layout import find_layout
from clipsel.sources.part import Part
from clipsel.sources.roles import Roles, listed
from clipsel.sources.rows import Rows
from clipsel.sources.splits import VALIDATION
from clipsel.sources.stored import as_items

if TYPE_CHECKING:
    from PIL.Image import Image

# A path, an array of vectors, a picture (bytes or PIL), or a list of paths and pictures.
Data: TypeAlias = Union[StrPath, NDArray[Any], bytes, "Image", Sequence[Any]]
Given: TypeAlias = Data | Mapping[str, Data]  # a mapping names its classes

_CHUNK_BYTES = 2**27  # of pictures that come from a table

_notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    name: str
    rows: Rows
    refusals: Mapping[str, Skip] = field(default_factory=dict)  # by modality

    @property
    def classes(self) -> list[str]:
        """In the order they were named, or first appear. Empty while stdin is unread."""
        return self.rows.classes

    @property
    def origins(self) -> list[Origin]:
        """Of the stored vectors."""
        tables = [part.table for part in self.rows.parts if part.table.stored]
        return [Origin(table.name, table.model, table.shape[1]) for table in tables]

    @cached_property
    def needs_encoder(self) -> bool:
        tables = [part.table for part in self.rows.parts]
        if not any(not table.stored and table.count != 0 for table in tables):
            return False
        if self.rows.live or not self.refusals:
            return True
        own = replace(self.rows, parts=[p for p in self.rows.parts if not p.table.stored])
        return any(modality not in self.refusals for _, modality, _ in own.counts)

    @property
    def skipped(self) -> list[Skip]:
        """What the listing alone rules out."""
        return [skip for part in self.rows.parts for skip in part.skipped]

    def files(self) -> Iterator[str | None]:
        """The inputs, which no output may replace. Tables are read as far as this is."""
        yield self.rows.corrections_path
        for part in self.rows.parts:
            yield part.table.path
            if PATHS in part.table.roles and not part.table.live:
                for chunk in part.chunks(self.rows.settings, content=False):
                    yield from chunk.get(PATHS, ())

    def listed_counts(self) -> dict[str, Counter[str]] | None:
        """Modality, class, count; or None with stored vectors, or while stdin is unread."""
        if self.origins or self.rows.live:
            return None
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for (_, modality, label), count in self.rows.counts.items():
            if modality not in self.refusals:
                counts[modality][label] += count
        return dict(counts)

    def without(self, reasons: Mapping[str, str | None], *, harmless: bool = False) -> Self:
        """The pictures or texts of each modality that has a reason become skips."""
        new = {kind: Skip("", reason, "", harmless) for kind, reason in reasons.items() if reason}
        return replace(self, refusals=new | dict(self.refusals))

    def chunks(self, size: int, log: Log) -> Iterator[list[Item] | Columns]:
        """Lists of at most `size` items to embed, and stored rows, in the order of the input."""
        log.skip(self.skipped)
        log.expect(self.rows.size)
        waiting: list[Item] = []
        waiting_bytes = 0
        for part, chunk in self.rows.read(log):
            if not part.table.stored:
                items = self._usable(part, chunk, log)
                waiting += items
                waiting_bytes += sum(len(i.picture) for i in items if isinstance(i.picture, bytes))
            hurried = part.table.stored or part.table.live or waiting_bytes > _CHUNK_BYTES
            ready = len(waiting) if hurried else len(waiting) - len(waiting) % size
            if ready:
                yield from (waiting[start : start + size] for start in range(0, ready, size))
                waiting, waiting_bytes = waiting[ready:], 0
            if part.table.stored:
                yield chunk
                log.advance("Reading vectors", len(chunk[ITEMS]))
        if waiting:
            yield waiting

    def _usable(self, part: Part, chunk: Columns, log: Log) -> list[Item]:
        faults, usable = part.faults(chunk), []
        for item, fault in zip(as_items(chunk), faults, strict=True):
            if fault:
                log.skip([Skip(item.name, fault, item.label)])
            elif refusal := self.refusals.get(item.modality):
                log.skip([Skip(item.name, refusal.reason, item.label, refusal.harmless)])
            else:
                usable.append(item)
        return usable


def open_items(given: Sequence[Given], settings: Settings, texts: Sequence[str] = ()) -> Dataset:
    """Items to answer, export or test, with such labels as they have. Typed `texts` come last."""
    layout = find_layout(given, Roles(settings))
    rows = Rows(layout.parts, settings).sampled()
    if texts:
        rows = replace(rows, parts=[*rows.parts, _typed(texts)], surveyed=None)
    return Dataset(layout.name, rows)


def open_examples(
    given: Sequence[Given],
    settings: Settings,
    test: Given | None = None,
    relabel: StrPath | None = None,
) -> tuple[Dataset, Dataset | None]:
    """Labelled items to fit on, and those to test on, if there are any."""
    whole = _open_labelled(given, settings)
    held_out = whole.rows.held_out
    sides = [replace(whole, rows=whole.rows.side(held_out=False))]
    if test is not None:
        if held_out:
            _notes.warning("The %s split of %s is left out.", held_out, whole.name)
        sides.append(open_labelled([test], settings))
    elif held_out:
        if held_out == VALIDATION:
            _notes.warning("%s has no labelled test split: testing on validation.", whole.name)
        sides.append(replace(whole, rows=whole.rows.side(held_out=True)))
    if relabel is not None:
        sides = _corrected(sides, Corrections.read(relabel))
    if len(sides[0].classes) < 2:
        raise too_few_classes(whole.name, sides[0].rows)
    return sides[0], sides[1] if len(sides) > 1 else None


def open_labelled(given: Sequence[Given], settings: Settings) -> Dataset:
    """Labelled items to judge a mask on: the held-out split, where there are splits."""
    whole = _open_labelled(given, settings)
    if held_out := whole.rows.held_out:
        _notes.warning("Using the %s split of %s.", held_out, whole.name)
    return replace(whole, rows=whole.rows.side(held_out=bool(held_out)))


def _open_labelled(given: Sequence[Given], settings: Settings) -> Dataset:
    layout = find_layout(given, Roles(settings, labelled=True))
    rows = Rows(layout.parts, settings, labelled=True).sampled()
    check_labels(layout.name, rows)
    return Dataset(layout.name, rows)


def _corrected(sides: list[Dataset], corrections: Corrections) -> list[Dataset]:
    classes = {label for side in sides for label in side.classes}
    found = corrections.labels([side.rows.all_names() for side in sides], classes)
    labels = [label for each in found for label in each.values()]
    if new := sorted(set(labels) - classes - {""}):
        _notes.warning("%s brings new classes: %s.", corrections.path, listed(new))
    if "" in labels:
        _notes.warning("%s leaves out %d item(s).", corrections.path, labels.count(""))
    return [
        replace(side, rows=replace(side.rows, corrections=own, corrections_path=corrections.path))
        for side, own in zip(sides, found, strict=True)
    ]


def _typed(lines: Sequence[str]) -> Part:
    """Texts given in place. Each is its own name."""
    lines = [printable_path(line) for line in lines]
    if not all(map(tidy, lines)):
        raise InputError("a --text or --label is empty: give some words")
    items = [Item(line, "", "text", text=tidy(line)) for line in lines]
    return Part(lists.table_of_items("", items), is_typed=True)


__all__ = ["Data", "Dataset", "Given", "open_examples", "open_items", "open_labelled"]
