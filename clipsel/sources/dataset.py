"""All that the user named for one purpose, as one stream of records; and which of them count."""

import logging
import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Union

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from clipsel.errors import InputError
from clipsel.files import StrPath
from clipsel.items import Item, Origin, Skip
from clipsel.log import Reading, RunLog
from clipsel.settings import Settings
from clipsel.sources.columns import Columns, Roles, column, listed, strings, table_of, take
from clipsel.sources.folders import HELD_OUT, TEST, TRAIN, VALIDATION, split_in
from clipsel.sources.label_files import DIGEST, LabelFile, corrected_labels
from clipsel.sources.layout import find_parts
from clipsel.sources.records import Kind, Part, as_items, kinds, note_doubts, number_in, typed_item

if TYPE_CHECKING:
    from PIL.Image import Image

# A path, an array of vectors, a picture (bytes or PIL), or a list of paths and pictures.
Data: TypeAlias = Union[StrPath, NDArray[Any], bytes, "Image", Sequence[Any]]
Given: TypeAlias = Data | Mapping[str, Data]  # a mapping names its classes
Split = tuple[int, str]  # a source's number, and a split of it or ''

_CHUNK_BYTES = 2**27  # of pictures that come from a table
_LISTED_SKIPS = 1000  # rows without a label; the rest are counted

_notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """The records of some parts. Nothing is kept in memory: each use reads them again."""

    name: str
    parts: Sequence[Part]  # all that the sources hold
    settings: Settings
    splits: Collection[Split] | None = None  # those whose labelled rows count; None for all rows
    skipped: list[Skip] = field(default_factory=list)  # what the listing alone rules out
    spellings: Mapping[str, str] = field(default_factory=dict)  # such as 1 for 1.0
    corrections: Mapping[Part, Mapping[int, str]] = field(default_factory=dict)  # by row
    refusals: Mapping[str, Skip] = field(default_factory=dict)  # by modality

    @cached_property
    def classes(self) -> list[str]:
        """The classes, in the order in which they were named or first appear."""
        found = dict.fromkeys(label for _, label in self._counts)
        named = [p.label for p in self.parts if p.is_class and self._has(p, p.split)]
        if self.settings.label_from_name is not None or self.corrections:
            named = [label for label in named if label in found]
        return [label for label in dict.fromkeys([*named, *found]) if label]

    @property
    def origins(self) -> list[Origin]:
        """Where the stored vectors come from."""
        return [part.table.origin for part in self._used if part.table.origin]

    @cached_property
    def needs_encoder(self) -> bool:
        own = [part for part in self._used if not part.table.stored]
        if not self.refusals or any(part.table.live for part in own):
            return bool(own)
        return any(kind not in self.refusals for p in own for _, kind, _ in p.survey)

    def files(self) -> Iterator[str | None]:
        """Yield the inputs, which no output may replace. Tables are read only as this goes on."""
        for table in (part.table for part in self.parts):
            yield table.path
            yield from () if table.live else table.paths()

    def listed_counts(self) -> dict[str, Counter[str]] | None:
        """Count each modality's classes; but not with stored vectors, or while stdin is unread."""
        if any(part.table.stored or part.table.live for part in self._used):
            return None
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for (modality, label), count in self._counts.items():
            if modality not in self.refusals:
                counts[modality][label] += count
        return dict(counts)

    def without(self, reasons: Mapping[str, str | None], *, harmless: bool = False) -> Self:
        """Skip the pictures or texts of each modality that has a reason."""
        new = {kind: Skip("", reason, "", harmless) for kind, reason in reasons.items() if reason}
        return replace(self, refusals=new | dict(self.refusals))

    def chunks(self, size: int, log: RunLog) -> Iterator[list[Item | Skip] | Columns]:
        """Yield lists of at most `size` items to embed, and stored rows, in the input's order.

        Where the log passes skips on as they come, those stand in their places among the items.
        """
        waiting: list[Item | Skip] = []
        waiting_bytes = 0
        log.skip(self.skipped)
        log.expect(self._size)
        for part, chunk in self._uniform(log):
            if not part.table.stored:
                waiting += self._entries(part, chunk, log)
                pictures = chunk["pictures"] if "pictures" in part.table.roles else ()
                waiting_bytes += sum(len(each) for each in pictures if isinstance(each, bytes))
            hurried = part.table.stored or part.table.live or waiting_bytes > _CHUNK_BYTES
            if ready := len(waiting) if hurried else len(waiting) - len(waiting) % size:
                yield from (waiting[start : start + size] for start in range(0, ready, size))
                waiting, waiting_bytes = waiting[ready:], 0
            if part.table.stored:
                yield chunk
                log.advance("Reading vectors", len(chunk["items"]))
        if waiting:
            yield waiting

    def records(self, log: RunLog, *, content: bool) -> Iterator[tuple[Part, Columns]]:
        """Yield the rows that count: those of the splits, with a label, sampled and corrected."""
        draws = self._draws()
        for part in self._used:
            unlabelled = 0
            is_whole = self.splits is None or all(self._has(part, kind[0]) for kind in part.survey)
            for chunk in part.records(content=content):
                if not is_whole:
                    chunk = take(chunk, [self._has(part, split) for split in chunk["splits"]])
                if self.splits is not None:
                    labels = strings(chunk["labels"])
                    chunk["labels"] = column(map(self.spellings.get, labels, labels))
                    has_label = chunk["labels"] != ""
                    names = strings(chunk["items"][~has_label])
                    shown = names[: max(0, _LISTED_SKIPS - unlabelled)]
                    log.skip([Skip(name, part.lack_of_label()) for name in shown])
                    unlabelled += len(names)
                    chunk = take(chunk, has_label)
                if draws and not part.is_typed:
                    chunk = take(chunk, [next(draws[kind]) for kind in kinds(chunk)])
                if new := self.corrections.get(part):
                    old = chunk["numbers"].tolist(), chunk["labels"]
                    chunk["labels"] = column(map(new.get, *old))
                    chunk = take(chunk, chunk["labels"] != "")
                if len(chunk["items"]):
                    yield part, chunk
            if (more := unlabelled - _LISTED_SKIPS) > 0:
                log.skip([Skip(part.table.name, f"{more:,} more items without a label")])

    def _uniform(self, log: RunLog) -> Iterator[tuple[Part, Columns]]:
        """Either all chunks have groups or none has, and so with splits: an export needs that."""
        roles = {role for part in self._used for role in part.table.roles}
        grouped = "groups" in roles or self.settings.group_from_name is not None
        is_split = "splits" in roles or any(p.split or p.has_split_folders for p in self._used)
        for part, chunk in self.records(log, content=True):
            if grouped:  # an item of no known group is alone in its own
                names = strings(chunk["items"])
                groups = strings(chunk["groups"]) if "groups" in chunk else names
                chunk["groups"] = column(g.strip() or n for g, n in zip(groups, names, strict=True))
            if not is_split or self.splits is not None:
                del chunk["splits"]
            yield part, chunk

    def _entries(self, part: Part, chunk: Columns, log: RunLog) -> list[Item | Skip]:
        faults, entries = part.faults(chunk), list[Item | Skip]()
        for item, fault in zip(as_items(chunk), faults, strict=True):
            if not fault and item.modality not in self.refusals:
                entries.append(item)
                continue
            why = Skip("", fault) if fault else self.refusals[item.modality]
            skip = Skip(item.name, why.reason, item.label, why.harmless)
            entries.append(skip) if log.on_skip else log.skip([skip])
        return entries

    def _has(self, part: Part, split: str) -> bool:
        return self.splits is None or (part.source, split) in self.splits

    @cached_property
    def _used(self) -> list[Part]:
        parts = [part for part in self.parts if part.table.count != 0]
        if self.splits is None:
            return parts
        return [p for p in parts if any(self._has(p, split) for split, _, _ in p.survey)]

    @cached_property
    def held_out(self) -> str:
        """The split to test on: test, or else validation, if that has labels; or ''."""
        return next((split for split in HELD_OUT if split in _labels_by_split(self.parts)), "")

    @cached_property
    def _strata(self) -> Counter[Kind]:
        """The number of rows of each kind that count, before the sample and the corrections."""
        sizes: Counter[Kind] = Counter()
        for part in (each for each in self._used if not each.is_typed):
            for (split, modality, label), count in part.survey.items():
                if self.splits is None or (label and self._has(part, split)):
                    sizes[split, modality, self.spellings.get(label, label)] += count
        return sizes

    def _draws(self) -> dict[Kind, Iterator[bool]]:
        """Say of the rows of each stratum, in turn, whether --max-per-class draws them."""
        draws, most = dict[Kind, Iterator[bool]](), self.settings.max_per_class or 0
        for stratum, size in self._strata.items() if most else ():
            key = zlib.crc32(ascii((stratum[0] in HELD_OUT, *stratum[1:])).encode())
            random = np.random.default_rng([self.settings.seed, key])
            drawn = set(random.choice(size, min(most, size), replace=False).tolist())
            draws[stratum] = map(drawn.__contains__, range(size))
        return draws

    @cached_property
    def _counts(self) -> Counter[tuple[str, str]]:
        """The number of rows that count, by modality and label."""
        if self.corrections:
            chunks = self.records(RunLog(), content=False)
            return Counter(kind[1:] for _, chunk in chunks for kind in kinds(chunk))
        counts: Counter[tuple[str, str]] = Counter()
        for (_, modality, label), size in self._strata.items():
            counts[modality, label] += min(size, self.settings.max_per_class or size)
        return counts

    @property
    def _size(self) -> int:
        """The number of rows that count, less those on stdin while it is unread."""
        if self.splits is None and not self.settings.max_per_class:
            return sum(part.table.count or part.survey.total() for part in self._used)
        return self._counts.total() + sum(p.table.count or 0 for p in self.parts if p.is_typed)


def open_items(
    given: Sequence[Given], settings: Settings, texts: Sequence[str] = (), *, live: bool = False
) -> Dataset:
    """Open items to answer or export, with such labels as they have. Typed `texts` come last.

    With `live`, each path on stdin is read as it arrives, and so has no split.
    """
    live = live and settings.max_per_class is None
    name, parts = find_parts(given, Roles(settings), live=live)
    if lines := [typed_item(text).name for text in texts]:
        parts.append(Part(table_of("", {"items": lines, "texts": lines}), settings, is_typed=True))
    return Dataset(name, parts, settings, skipped=[s for part in parts for s in part.skipped])


def open_examples(
    given: Sequence[Given],
    settings: Settings,
    test: Given | None = None,
    relabel: Sequence[StrPath] | StrPath | None = None,
) -> tuple[Dataset, Dataset | None]:
    """Open the labelled items to fit on, and those to test on, if there are any."""
    whole = _open_labelled(given, settings)
    sides, held_out = [_training_side(whole, has_test=test is not None)], whole.held_out
    if not sides[0].classes and _splits(whole.parts):
        raise _lack_of_split(whole, "labelled training rows", "fit on")
    if test is not None:
        if held_out and all(split != held_out for split, _, _ in sides[0]._strata):
            _notes.warning("The %s split of %s is left out.", held_out, whole.name)
        sides.append(open_labelled([test], settings))
    elif held_out and not _is_one_named_split(whole):
        if held_out == VALIDATION:
            _notes.warning("%s has no labelled test split: testing on validation.", whole.name)
        sides.append(_held_out_side(whole))
    sides = _spelled_alike(sides)
    if paths := [relabel] if isinstance(relabel, str | os.PathLike) else relabel:
        sides = _corrected(sides, [LabelFile(path) for path in paths])
    if len(sides[0].classes) < 2:
        raise _too_few_classes(sides[0])
    if unseen := [label for label in sides[-1].classes if label not in sides[0].classes]:
        _notes.warning("These classes stand only among the test items: %s.", listed(unseen))
    return sides[0], sides[1] if len(sides) > 1 else None


def open_labelled(given: Sequence[Given], settings: Settings) -> Dataset:
    """Open the labelled items to judge a mask on: the held-out split, where there are splits."""
    whole = _open_labelled(given, settings)
    if _splits(whole.parts) and not (whole.held_out or _is_one_named_split(whole)):
        raise _lack_of_split(whole, "labelled test or validation split", "judge")
    return _spelled_alike([_held_out_side(whole) if whole.held_out else _training_side(whole)])[0]


def summarise_reading(
    training: Dataset | None, fitted: int, testing: Dataset | None, tested: int
) -> Reading:
    """Account for all that the sources hold, given how many items were fitted and tested on."""
    sides = [side for side in (training, testing) if side is not None]
    parts = dict.fromkeys(part for side in sides for part in side.parts)
    total = sum(part.survey.total() + part.excluded for part in parts)
    total += sum(not skip.harmless for part in parts for skip in part.skipped)
    found = ([kind[0] for kind in side._strata] if side else [] for side in (training, testing))
    used = [list(dict.fromkeys(filter(None, own))) for own in found]
    left_out = [split for split in _splits(parts) if split not in used[0] + used[1]]
    roles = [part.table.roles for side in sides for part in side._used]
    columns = {name: None for own in roles for name in own.values() if name}
    return Reading(
        fitted, tested, total - fitted - tested, used[0], used[1], left_out, list(columns)
    )


def _open_labelled(given: Sequence[Given], settings: Settings) -> Dataset:
    """Open all splits, and refuse labels that cannot be meant before anything is embedded."""
    name, parts = find_parts(given, Roles(settings, labelled=True), live=False)
    whole = Dataset(name, parts, settings)
    bare = _table_without_labels(whole)
    if not whole.classes or (len(whole.classes) == 1 and bare and not bare.table.stored):
        raise _too_few_classes(whole)
    matches = (chunk["groups"].any() for part in parts for chunk in part.records(content=False))
    if (pattern := settings.group_from_name) is not None and not any(matches):
        raise InputError(f"--group-from-name '{pattern}' matches no item's stem")
    for split in _splits(parts):
        if split in HELD_OUT and split not in _labels_by_split(parts):
            _notes.warning("The %s split of %s has no labels, and is left out.", split, name)
    note_doubts(whole.classes)
    return whole


def _splits(parts: Iterable[Part]) -> list[str]:
    return list(dict.fromkeys(split for part in parts for split, _, _ in part.survey if split))


def _labels_by_split(parts: Sequence[Part]) -> dict[str, set[str]]:
    """Find the labels of each split that has any.

    A held-out split whose only label is no class of the others has none: that label, such as -1
    or images, only fills the place.
    """
    labels = defaultdict(set)
    for split, _, label in (kind for part in parts for kind in part.survey if kind[2]):
        labels[split].add(number_in(label).casefold())
    classes = labels.get(TRAIN, set()) | labels.get("", set())
    return {
        split: own
        for split, own in labels.items()
        if split not in HELD_OUT or len(own) > 1 or not classes or own <= classes
    }


def _is_one_named_split(whole: Dataset) -> bool:
    """Tell whether the user asked for one split by its name, as with test.csv."""
    return _splits(whole.parts) == [split_in(os.path.basename(os.path.abspath(whole.name)))[0]]


def _training_side(whole: Dataset, *, has_test: bool = False) -> Dataset:
    """Keep the rows that are known to be for training, and list the splits that are not known.

    Those are train; the rows of no split, where their source has no train; and, beside --test, a
    source that holds only validation rows.
    """
    counts = Counter[Split]()
    for part in whole.parts:
        counts[part.source, part.split] += 0  # an empty class has no rows to show its split
        for (split, _, _), count in part.survey.items():
            counts[part.source, split] += count
    known = {TRAIN, VALIDATION, TEST} if _is_one_named_split(whole) else {TRAIN}
    mixed = {source for source, split in +counts if split != VALIDATION}
    kept = {
        (source, split)
        for source, split in counts
        if split in known
        or (not split and not counts[source, TRAIN])
        or (has_test and source not in mixed)
    }
    parts = [p for p in whole.parts if (p.source, p.split) in kept or p.split not in HELD_OUT]
    skipped = [skip for part in parts for skip in part.skipped]
    for (source, split), count in counts.items():
        if count and split not in HELD_OUT and (source, split) not in kept:
            where = f"'{split}', which is no split that clipsel knows" if split else "no split"
            skipped.append(Skip(whole.name, f"{count:,} item(s) in {where}"))
    skipped.sort(key=lambda skip: "name it as the source" not in skip.reason)  # most likely data
    return replace(whole, splits=kept, skipped=skipped)


def _held_out_side(whole: Dataset) -> Dataset:
    skipped = [s for part in whole.parts if part.split == whole.held_out for s in part.skipped]
    return replace(whole, splits={(p.source, whole.held_out) for p in whole.parts}, skipped=skipped)


def _lack_of_split(whole: Dataset, what: str, verb: str) -> InputError:
    way_out = "Call them train, validation and test"
    unlabelled = set(_splits(whole.parts)).difference(_labels_by_split(whole.parts))
    if unlabelled & {TRAIN, *HELD_OUT}:
        way_out = "Give each item its label in a column, or by its folder"
    return InputError(
        f"{whole.name} has no {what}: its splits are [{listed(_splits(whole.parts))}]. {way_out}; "
        f"or, to {verb} one of them all the same, name its own folder or file"
    )


def _spelled_alike(sides: list[Dataset]) -> list[Dataset]:
    """Let a number be one class where the sources spell it in two ways."""
    labels = {label for side in sides for label in side.classes}
    spellings = {label: number_in(label) for label in labels if number_in(label) in labels}
    return [replace(side, spellings={**side.spellings, **spellings}) for side in sides]


def _table_without_labels(dataset: Dataset) -> Part | None:
    """Find a table that has columns to choose the labels from."""
    for part in dataset.parts if dataset.settings.label_from_name is None else ():
        if "labels" not in part.table.roles and not part.is_class and part.table.spare_columns:
            return part
    return None


def _too_few_classes(dataset: Dataset) -> InputError:
    if part := _table_without_labels(dataset):
        return InputError(
            f"cannot tell which column of {part.table.name} holds the labels: name one of "
            f"[{listed(part.table.header)}] with --label-column, or give a source for each class"
        )
    labels = _labels_by_split(dataset.parts)
    if not any(part.survey for part in dataset.parts):
        way_out = "it holds no items"
    elif (pattern := dataset.settings.label_from_name) is not None:
        way_out = f"--label-from-name '{pattern}' must match the files' stems"
    elif dataset.held_out and len(labels[dataset.held_out]) > 1:
        way_out = f"its {dataset.held_out} split has more, so name that split's own folder or file"
    else:
        way_out = (
            "give a source for each (such as FOLDER/*.txt), a folder with a subfolder for each, "
            "a table or vector file with labels, or --label-from-name"
        )
    faults = [skip for part in dataset.parts for skip in part.skipped if not skip.harmless]
    if faults:  # the one that names a flag is most likely the data
        fault = max(faults, key=lambda skip: "--" in skip.reason)
        way_out += f". Skipped {fault.item}: {fault.reason}"
    if dataset.classes:
        way_out += ". To get one thing out of a pile, use clipsel find PILE --examples FOLDER"
    found = f"only '{dataset.classes[0]}'" if dataset.classes else "none"
    return InputError(f"two or more classes are needed, and {dataset.name} has {found}: {way_out}")


def _corrected(sides: list[Dataset], files: list[LabelFile]) -> list[Dataset]:
    """Apply corrected labels. A name that both sides have stands for the training item."""
    wanted = {name for file in files for name in file.names}
    content = any(DIGEST.match(row.text) for file in files for row in file.rows)
    rows, items, vectors = [], list[Item](), list[Any]()
    for side in sides:
        whole = replace(side, settings=structs.replace(side.settings, max_per_class=None))
        for part, chunk in whole.records(RunLog(), content=content):
            chunk = take(chunk, [name in wanted for name in strings(chunk["items"])])
            part.faults(chunk)
            rows += [(part, number) for number in chunk["numbers"].tolist()]
            items += as_items(chunk)
            is_read = content and part.table.stored
            vectors += list(chunk["embeddings"]) if is_read else [None] * len(chunk["items"])
        wanted -= {item.name for item in items}
    classes = {label for side in sides for label in side.classes}
    corrections: dict[Part, dict[int, str]] = defaultdict(dict)
    for place, label in corrected_labels(files, items, vectors, classes).items():
        part, number = rows[place]
        corrections[part][number] = label
    return [replace(side, corrections=corrections) for side in sides]
