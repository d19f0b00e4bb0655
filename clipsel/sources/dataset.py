"""All that the user named for one purpose, as one stream of labelled items."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

from numpy.typing import NDArray

from clipsel.decoding.texts import tidy
from clipsel.errors import InputError
from clipsel.files import StrPath, printable_path
from clipsel.items import Item, Origin, Skip
from clipsel.log import Log
from clipsel.settings import Settings
from clipsel.sources import lists
from clipsel.sources.columns import ITEMS, LABELS, PATHS, Columns
from clipsel.sources.corrections import Corrections
from clipsel.sources.layout import find_layout
from clipsel.sources.part import Part
from clipsel.sources.roles import Roles, listed
from clipsel.sources.rows import Rows
from clipsel.sources.splits import VALIDATION, split_named
from clipsel.sources.stored import as_items

# A path, an array of vectors, a picture (bytes or PIL), or a list of paths and pictures.
Data: TypeAlias = StrPath | NDArray[Any] | bytes | Sequence[Any] | Any
Given: TypeAlias = Data | Mapping[str, Data]  # a mapping names its classes

_CHUNK_BYTES = 2**27  # of pictures that come from a table

_notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    name: str
    rows: Rows
    refusals: Mapping[str, Skip] = field(default_factory=dict)  # by modality

    @cached_property
    def classes(self) -> list[str]:
        """In the order they were named, or first appear. Empty while stdin is unread."""
        rows = self.rows
        by_place = rows.settings.label_from_name is None and not rows.corrections
        found = [] if rows.live else [label for _, _, label in rows.counts]
        named = [part.label for part in rows.parts if part.is_class]
        present = set(found)
        named = [label for label in named if by_place or label in present]
        return [label for label in dict.fromkeys([*named, *found]) if label]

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
    parts = [*layout.parts, *([_typed(texts)] if texts else [])]
    if not given:  # typed texts are no files, and no sample is taken of them
        settings = Settings()
    return Dataset(layout.name, Rows(parts, settings).sampled())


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
        raise _too_few_classes(sides[0])
    return sides[0], sides[1] if len(sides) > 1 else None


def open_labelled(given: Sequence[Given], settings: Settings) -> Dataset:
    """Labelled items to judge a mask on: the held-out split, where there are splits."""
    whole = _open_labelled(given, settings)
    if held_out := whole.rows.held_out:
        _notes.warning("Using the %s split of %s.", held_out, whole.name)
        return replace(whole, rows=whole.rows.side(held_out=True))
    return replace(whole, rows=whole.rows.side(held_out=False))


def _open_labelled(given: Sequence[Given], settings: Settings) -> Dataset:
    layout = find_layout(given, Roles(settings, labelled=True))
    whole = Dataset(layout.name, Rows(layout.parts, settings, labelled=True).sampled())
    classes, table = whole.classes, _table_without_labels(whole)
    only_its_name = len(classes) == 1 and table and not table.table.stored and table.label
    if not classes or only_its_name:
        raise _too_few_classes(whole)
    kinds = set(map(split_named, classes))
    by_folder = any(p.lists_bare_paths and LABELS not in p.table.roles for p in layout.parts)
    if by_folder and len(kinds) > 1 and "" not in kinds:
        raise InputError(
            f"{whole.name} has splits ({', '.join(classes)}) but no classes: "
            "give labels after the paths, or with --label-from-name"
        )
    for split in whole.rows.unlabelled_splits:
        _notes.warning("The %s split of %s has no labels, and is left out.", split, whole.name)
    whole.rows.check_groups()
    return whole


def _table_without_labels(dataset: Dataset) -> Part | None:
    """One that has columns to choose them from."""
    if dataset.rows.settings.label_from_name is not None:
        return None
    for part in dataset.rows.parts:
        table = part.table
        if LABELS not in table.roles and not part.is_class and len(table.header) > 1:
            return None if part.lists_bare_paths else part
    return None


def _too_few_classes(dataset: Dataset) -> InputError:
    pattern = dataset.rows.settings.label_from_name
    found = f"only '{dataset.classes[0]}'" if dataset.classes else "none"
    if part := _table_without_labels(dataset):
        return InputError(
            f"cannot tell which column of {part.table.name} holds the labels: name one of "
            f"[{listed(part.table.header)}] with --label-column"
        )
    if pattern is not None:
        way_out = f"--label-from-name '{pattern}' must match the files' stems"
    elif faults := [
        skip for skip in dataset.skipped if not skip.harmless or "name it" in skip.reason
    ]:
        way_out = (
            f"give a source or a subfolder for each. Skipped {faults[0].item}: {faults[0].reason}"
        )
    else:
        way_out = (
            "give a source for each (such as FOLDER/*.txt), a folder with a subfolder for each, "
            "a table or vector file with labels, or --label-from-name"
        )
    return InputError(f"two or more classes are needed, and {dataset.name} has {found}: {way_out}")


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
    return Part(lists.table_of_items("", items))


__all__ = ["Data", "Dataset", "Given", "open_examples", "open_items", "open_labelled"]
