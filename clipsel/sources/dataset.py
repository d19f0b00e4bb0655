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
from clipsel.sources.folders import HELD_OUT
from clipsel.sources.keys import Record, places_named, records_of
from clipsel.sources.layout import find_parts
from clipsel.sources.records import Kind, Part, as_items, kinds, typed_item
from clipsel.sources.tables import (
    Columns,
    Roles,
    column,
    in_chunks,
    strings,
    take,
)

if TYPE_CHECKING:
    from PIL.Image import Image

# A path, an array of vectors, a picture (bytes or PIL), or a list of paths and pictures.
Data: TypeAlias = Union[StrPath, NDArray[Any], bytes, "Image", Sequence[Any]]
Given: TypeAlias = Data | Mapping[str, Data]  # a mapping names its classes

_CHUNK_BYTES = 2**27  # of pictures that come from a table
_LISTED_SKIPS = 1000  # rows without a label; the rest are counted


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
        named = [p.label for p in self.parts if p.is_class and self._has(p, p.split)]
        if self.settings.label_from_name is not None or self.corrections:
            named = [label for label in named if label in found]
        return [label for label in dict.fromkeys([*named, *found]) if label]

    @property
    def origins(self) -> list[Origin]:
        """Where the stored vectors come from."""
        return [part.table.origin for part in self.used_parts if part.table.origin]

    @cached_property
    def needs_encoder(self) -> bool:
        own = [part for part in self.used_parts if not part.table.origin]
        if not self.refusals or any(part.table.live for part in own):
            return bool(own or self.typed)
        found = {kind for p in own for _, kind, _ in p.survey} | {i.modality for i in self.typed}
        return not found.issubset(self.refusals)

    def files(self) -> Iterator[str | None]:
        """Yield the inputs, which no output may replace. Tables are read only as this goes on."""
        for table in (part.table for part in self.parts):
            yield table.path
            yield from () if table.live else table.paths()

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
        new = {kind: Skip("", reason, "", harmless) for kind, reason in reasons.items() if reason}
        return replace(self, refusals=new | dict(self.refusals))

    def chunks(self, size: int, log: RunLog) -> Iterator[list[Item | Skip] | Columns]:
        """Yield lists of at most `size` items to embed, and stored rows, in the input's order.

        Where the log passes skips on as they come, those stand in their places among the items.
        """
        waiting: list[Item | Skip] = []
        waiting_bytes = 0
        log.skip(self.skipped)
        log.expect(self._size + len(self.typed))
        for part, chunk in self._uniform(log):
            if not part.table.origin:
                waiting += self._screened(map(part.checked, as_items(chunk)), log)
                waiting_bytes += sum(len(b) for b in chunk.get("pictures", ()) if type(b) is bytes)
            hurried = part.table.origin or part.table.live or waiting_bytes > _CHUNK_BYTES
            if ready := len(waiting) if hurried else len(waiting) - len(waiting) % size:
                yield from in_chunks(waiting[:ready], size)
                waiting, waiting_bytes = waiting[ready:], 0
            if part.table.origin:
                yield chunk
                log.advance("Reading vectors", len(chunk["items"]))
        yield from in_chunks([*waiting, *self._screened(self.typed, log)], size)

    def records(self, log: RunLog, *, content: bool) -> Iterator[tuple[Part, Columns]]:
        """Yield the rows that count: those of the splits, with a label, sampled and corrected."""
        draws = self._draws()
        for part in self.used_parts:
            for chunk in self._labelled(part, part.records(content=content), log):
                if draws:
                    chunk = take(chunk, [next(draws[kind]) for kind in kinds(chunk)])
                if new := self.corrections.get(part):
                    chunk["labels"] = column(map(new.get, chunk["numbers"], chunk["labels"]))
                    chunk = take(chunk, chunk["labels"] != "")
                if len(chunk["items"]):
                    yield part, chunk

    def keyed(self, last_parts: Collection[str] | None, rank: int = 0) -> Iterator[Record]:
        """Yield the keys of the rows whose names end in one of these parts, or of all rows.

        A record's place is its part and its number there.
        """
        for part, chunk in self.records(RunLog(), content=True):
            rows = places_named(strings(chunk["items"]), last_parts)
            chunk = {role: values[rows] for role, values in chunk.items()}
            items = as_items(chunk)
            if not part.table.origin:
                items = [part.readable(item) for item in items]
            places = [(part, number) for number in chunk["numbers"].tolist()]
            vectors = chunk["embeddings"] if part.table.origin else None
            yield from records_of(places, items, vectors, rank)

    def _labelled(self, part: Part, chunks: Iterator[Columns], log: RunLog) -> Iterator[Columns]:
        if self.splits is None:
            yield from chunks
            return
        unlabelled, own = 0, self.splits[part.source]
        for chunk in chunks:
            if not own.issuperset(splits := chunk["splits"].tolist()):
                chunk = take(chunk, [split in own for split in splits])
            labels = strings(chunk["labels"])
            chunk["labels"] = column(map(self.spellings.get, labels, labels))
            has_label = chunk["labels"] != ""
            names = strings(chunk["items"][~has_label])
            shown = names[: max(0, _LISTED_SKIPS - unlabelled)]
            log.skip([Skip(name, part.lack_of_label()) for name in shown])
            unlabelled += len(names)
            yield take(chunk, has_label)
        if (more := unlabelled - _LISTED_SKIPS) > 0:
            log.skip([Skip(part.table.name, f"{more:,} more items without a label")])

    def _uniform(self, log: RunLog) -> Iterator[tuple[Part, Columns]]:
        """Give all chunks groups or none, and so with splits: an export needs that."""
        roles = {role for part in self.used_parts for role in part.table.roles}
        grouped = "groups" in roles or self.settings.group_from_name is not None
        is_split = "splits" in roles or any(p.split or p.has_split_folders for p in self.used_parts)
        for part, chunk in self.records(log, content=True):
            if grouped:  # an item of no known group is alone in its own
                names = strings(chunk["items"])
                groups = strings(chunk["groups"]) if "groups" in chunk else names
                chunk["groups"] = column(g.strip() or n for g, n in zip(groups, names, strict=True))
            if not is_split or self.splits is not None:
                del chunk["splits"]
            yield part, chunk

    def _screened(self, entries: Iterable[Item | Skip], log: RunLog) -> Iterator[Item | Skip]:
        for entry in entries:
            if isinstance(entry, Item) and (refusal := self.refusals.get(entry.modality)):
                entry = structs.replace(refusal, item=entry.name, label=entry.label)
            if isinstance(entry, Item) or log.on_skip:
                yield entry
            else:
                log.skip([entry])

    def _has(self, part: Part, split: str) -> bool:
        return self.splits is None or split in self.splits[part.source]

    @cached_property
    def used_parts(self) -> list[Part]:
        parts = [part for part in self.parts if part.table.count != 0]
        if self.splits is None:
            return parts
        return [p for p in parts if any(self._has(p, split) for split, _, _ in p.survey)]

    @cached_property
    def strata(self) -> Counter[Kind]:
        """The number of rows of each kind that count, before the sample and the corrections."""
        sizes: Counter[Kind] = Counter()
        for part in self.used_parts:
            for (split, modality, label), count in part.survey.items():
                if self.splits is None or (label and self._has(part, split)):
                    sizes[split, modality, self.spellings.get(label, label)] += count
        return sizes

    def _draws(self) -> dict[Kind, Iterator[bool]]:
        """Say of the rows of each stratum, in turn, whether --max-per-class draws them."""
        draws, most = dict[Kind, Iterator[bool]](), self.settings.max_per_class or 0
        for stratum, size in self.strata.items() if most else ():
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
        for (_, modality, label), size in self.strata.items():
            counts[modality, label] += min(size, self.settings.max_per_class or size)
        return counts

    @property
    def _size(self) -> int:
        """The number of rows that count, less those on stdin while it is unread."""
        if self.splits is None and not self.settings.max_per_class:
            return sum(part.table.count or part.survey.total() for part in self.used_parts)
        return self._counts.total()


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
    return Dataset(name, parts, settings, skipped, list(map(typed_item, texts)))
