"""All that the user named for one purpose, as one stream of records; and which of them count."""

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

from clipsel.files import StrPath
from clipsel.items import Item, Origin, Skip
from clipsel.log import RunLog
from clipsel.settings import Settings
from clipsel.sources.chunks import Cells, Chunk, Kind, column, strings
from clipsel.sources.keys import Record, last_part
from clipsel.sources.layout import find_parts
from clipsel.sources.places import HELD_OUT
from clipsel.sources.records import Part, typed_item
from clipsel.sources.roles import Roles
from clipsel.sources.tables import in_chunks
from clipsel.tag_labels import written_tags

if TYPE_CHECKING:
    from PIL.Image import Image

# A path, an array of vectors, a picture (bytes or PIL), or a list of paths and pictures.
Data: TypeAlias = Union[StrPath, NDArray[Any], bytes, "Image", Sequence[Any]]
Given: TypeAlias = Data | Mapping[str, Data]  # a mapping names its classes

_MOST_WAITING_BYTES = 2**27  # pictures that come from a table are in memory until they are embedded
_LISTED_SKIPS = 1000  # of rows without a label, which may be millions; the rest are counted


@dataclass(frozen=True)
class Dataset:
    """The records of some parts. Nothing is kept in memory: each use reads them again."""

    name: str
    parts: Sequence[Part]  # all that the sources hold
    settings: Settings
    skipped: list[Skip]  # what the listing alone rules out
    typed: Sequence[Item] = ()  # texts that were given in place, which come last
    splits: Mapping[int, set[str]] | None = None  # by source: only their labelled rows count
    spellings: Mapping[str, str] = field(default_factory=dict)  # such as 1 for 1.0
    corrections: Mapping[Part, Mapping[int, str]] = field(default_factory=dict)  # by row
    refusals: Mapping[str, Skip] = field(default_factory=dict)  # by modality

    @cached_property
    def classes(self) -> list[str]:
        """The classes, in the order in which they were named or first appear."""
        found = dict.fromkeys(label for _, label in self._counts)
        named = [part.label for part in self.parts if part.is_class and self._has(part, part.split)]
        named = [self.spellings.get(label, label) for label in named]
        if self.settings.label_from_name is not None or self.corrections:
            named = [label for label in named if label in found]
        return [label for label in dict.fromkeys([*named, *found]) if label]

    @cached_property
    def has_tags(self) -> bool:
        """Whether the labels are lists of tags. `classes` are then the distinct labels."""
        if self.settings.tags is not None:
            return bool(self.settings.tags)
        return any(written_tags(label) is not None for label in self.classes)

    @cached_property
    def used_parts(self) -> list[Part]:
        def has_rows_that_count(part: Part) -> bool:
            return self.splits is None or any(self._has(part, split) for split, _, _ in part.survey)

        return [part for part in self.parts if part.table.count != 0 and has_rows_that_count(part)]

    @cached_property
    def strata(self) -> Counter[Kind]:
        """The number of rows of each kind that count, before the sample and the corrections."""
        sizes: Counter[Kind] = Counter()
        for part in self.used_parts:
            for (split, modality, label), count in part.survey.items():
                if self.splits is None or (label and self._has(part, split)):
                    sizes[split, modality, self.spellings.get(label, label)] += count
        return sizes

    @property
    def origins(self) -> list[Origin]:
        """Where the stored vectors come from."""
        return [part.table.origin for part in self.used_parts if part.table.origin]

    @cached_property
    def needs_encoder(self) -> bool:
        unembedded = [part for part in self.used_parts if not part.table.origin]
        if not self.refusals or any(part.table.live for part in unembedded):
            return bool(unembedded or self.typed)
        modalities = {modality for part in unembedded for _, modality, _ in part.survey}
        modalities.update(item.modality for item in self.typed)
        return not modalities.issubset(self.refusals)

    def files(self) -> Iterator[str | None]:
        """Yield the inputs, which no output may replace. Tables are read only as this goes on."""
        for part in self.parts:
            yield part.table.path
            if not part.table.live:
                yield from part.table.paths()

    def listed_counts(self) -> dict[str, Counter[str]] | None:
        """Count each modality's classes; but not with stored vectors, or while stdin is unread."""
        if any(part.table.origin or part.table.live for part in self.used_parts):
            return None
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for (modality, label), count in self._counts.items():
            if modality not in self.refusals:
                counts[modality][label] += count
        return dict(counts)

    def without(self, reasons: Mapping[str, str | None], *, harmless: bool = False) -> Self:
        """Skip the pictures or texts of each modality that has a reason."""
        new = {
            modality: Skip("", reason, harmless=harmless)
            for modality, reason in reasons.items()
            if reason
        }
        return replace(self, refusals={**new, **self.refusals})

    def chunks(self, size: int, log: RunLog) -> Iterator[list[Item | Skip] | Chunk]:
        """Yield lists of at most `size` items to embed, and stored rows, in the input's order.

        Where the log passes skips on as they come, those stand in their places among the items.
        """
        waiting: list[Item | Skip] = []
        waiting_bytes = 0
        log.skip(self.skipped)
        log.expect(self._size + len(self.typed))
        for part, chunk in self._uniform(log):
            is_stored = part.table.origin is not None
            if not is_stored:
                waiting += self._screened(map(part.checked, chunk.items()), log)
                waiting_bytes += _picture_bytes(chunk)
            ready = len(waiting)
            can_wait = not (is_stored or part.table.live or waiting_bytes > _MOST_WAITING_BYTES)
            if can_wait:
                ready -= ready % size
            if ready:
                yield from in_chunks(waiting[:ready], size)
                waiting = waiting[ready:]
                waiting_bytes = 0
            if is_stored:
                yield chunk
                log.advance("Reading vectors", len(chunk))
        waiting += self._screened(self.typed, log)
        yield from in_chunks(waiting, size)

    def records(self, log: RunLog, *, content: bool) -> Iterator[tuple[Part, Chunk]]:
        """Yield the rows that count: those of the splits, with a label, sampled and corrected."""
        draws = self._draws()
        for part in self.used_parts:
            for chunk in self._labelled(part, part.records(content=content), log):
                if draws:
                    chunk = chunk.where([next(draws[kind]) for kind in chunk.kinds()])
                if corrected := self.corrections.get(part):
                    labels = column(map(corrected.get, chunk.numbers, chunk.labels))
                    chunk = replace(chunk, labels=labels).where(labels != "")
                if len(chunk):
                    yield part, chunk

    def keyed(self, last_parts: Collection[str] | None, rank: int = 0) -> Iterator[Record]:
        """Yield the keys of the rows whose names end in one of these parts, or of all rows."""
        for part, chunk in self.records(RunLog(), content=True):
            if last_parts is not None:
                chunk = chunk.where(
                    [last_part(name) in last_parts for name in strings(chunk.names)]
                )
            yield from part.keyed(chunk, rank)

    def _labelled(self, part: Part, chunks: Iterator[Chunk], log: RunLog) -> Iterator[Chunk]:
        if self.splits is None:
            yield from chunks
            return
        kept_splits = self.splits[part.source]
        unlabelled = 0
        for chunk in chunks:
            splits = chunk.splits.tolist()
            if not kept_splits.issuperset(splits):
                chunk = chunk.where([split in kept_splits for split in splits])
            written = strings(chunk.labels)
            labels = column(map(self.spellings.get, written, written))
            has_label = labels != ""
            names = strings(chunk.names[~has_label])
            room = max(0, _LISTED_SKIPS - unlabelled)
            log.skip([Skip(name, part.lack_of_label()) for name in names[:room]])
            unlabelled += len(names)
            yield replace(chunk, labels=labels).where(has_label)
        if unlabelled > _LISTED_SKIPS:
            more = unlabelled - _LISTED_SKIPS
            log.skip([Skip(part.table.name, f"{more:,} more items without a label")])

    def _uniform(self, log: RunLog) -> Iterator[tuple[Part, Chunk]]:
        """Give all chunks groups or none, and so with splits: an export needs that."""
        parts = self.used_parts
        roles = {role for part in parts for role in part.table.roles}
        has_groups = "groups" in roles or self.settings.group_from_name is not None
        has_splits = "splits" in roles or any(
            each.split or each.has_split_folders for each in parts
        )
        shows_splits = has_splits and self.splits is None
        for part, chunk in self.records(log, content=True):
            groups = _groups_of(chunk) if has_groups else None
            yield part, replace(chunk, groups=groups, shows_splits=shows_splits)

    def _screened(self, entries: Iterable[Item | Skip], log: RunLog) -> Iterator[Item | Skip]:
        for entry in entries:
            if isinstance(entry, Item) and entry.modality in self.refusals:
                refusal = self.refusals[entry.modality]
                entry = structs.replace(refusal, item=entry.name, label=entry.label)
            if isinstance(entry, Item) or log.on_skip:
                yield entry
            else:
                log.skip([entry])

    def _has(self, part: Part, split: str) -> bool:
        return self.splits is None or split in self.splits[part.source]

    def _draws(self) -> dict[Kind, Iterator[bool]]:
        """Say of the rows of each stratum, in turn, whether --max-per-class draws them."""
        most = self.settings.max_per_class
        if not most:
            return {}
        draws: dict[Kind, Iterator[bool]] = {}
        for stratum, size in self.strata.items():
            split, modality, label = stratum
            # Each stratum has a seed of its own, so that another class changes no draw.
            own_seed = zlib.crc32(ascii((split in HELD_OUT, modality, label)).encode())
            random = np.random.default_rng([self.settings.seed, own_seed])
            drawn = set(random.choice(size, min(most, size), replace=False).tolist())
            draws[stratum] = map(drawn.__contains__, range(size))
        return draws

    @cached_property
    def _counts(self) -> Counter[tuple[str, str]]:
        """The number of rows that count, by modality and label."""
        counts: Counter[tuple[str, str]] = Counter()
        if self.corrections:
            for _, chunk in self.records(RunLog(), content=False):
                counts.update((modality, label) for _, modality, label in chunk.kinds())
            return counts
        for (_, modality, label), size in self.strata.items():
            counts[modality, label] += min(size, self.settings.max_per_class or size)
        return counts

    @property
    def _size(self) -> int:
        """The number of rows that count, less those on stdin while it is unread."""
        if self.splits is None and not self.settings.max_per_class:
            return sum(part.table.count or part.survey.total() for part in self.used_parts)
        return self._counts.total()


def _picture_bytes(chunk: Chunk) -> int:
    if chunk.pictures is None:
        return 0
    return sum(len(picture) for picture in chunk.pictures if isinstance(picture, bytes))


def _groups_of(chunk: Chunk) -> Cells:
    """Return each record's group. One of no known group is alone in its own."""
    names = strings(chunk.names)
    groups = names if chunk.groups is None else strings(chunk.groups)
    return column(group.strip() or name for group, name in zip(groups, names, strict=True))


def open_items(
    given: Sequence[Given],
    settings: Settings,
    texts: Sequence[str] = (),
    *,
    live: bool = False,
    ignore: Sequence[StrPath | None] = (),
) -> Dataset:
    """Open items to answer or export, with such labels as they have. Typed `texts` come last.

    With `live`, each path on stdin is read as it arrives, and so has no split.
    The files to `ignore`, such as that of the answers, are no part of a folder in which they lie.
    """
    roles = Roles(settings, ignored={os.path.realpath(path) for path in ignore if path})
    name, parts = find_parts(given, roles, live=live and not settings.max_per_class)
    skipped = [skip for part in parts for skip in part.skipped]
    return Dataset(name, parts, settings, skipped, typed=[typed_item(text) for text in texts])
