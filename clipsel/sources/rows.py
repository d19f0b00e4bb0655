"""Which rows of the parts count: the split, the sample and the corrections. Nothing is kept."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from clipsel.items import Skip
from clipsel.log import Log
from clipsel.settings import Settings
from clipsel.sources.columns import (
    GROUPS,
    ITEMS,
    LABELS,
    MODALITIES,
    SPLITS,
    Columns,
    column,
    strings,
    take,
)
from clipsel.sources.part import Part
from clipsel.sources.splits import TEST, VALIDATION

Kind = tuple[str, str, str]  # split, modality, label
Stratum = tuple[bool, str, str]  # whether held out, modality, label

_LISTED_SKIPS = 1000  # rows without a label; the rest are counted


@dataclass(frozen=True)
class Rows:
    parts: Sequence[Part]
    settings: Settings
    labelled: bool = False  # rows without a label are skipped
    left_out: frozenset[str] = frozenset()  # splits
    sample: Mapping[Stratum, frozenset[int]] = field(default_factory=dict)  # places in a stratum
    corrections: Mapping[str, str] = field(default_factory=dict)  # label by name
    corrections_path: str | None = None
    surveyed: Counter[Kind] | None = None  # of the whole that these rows are a side of

    @property
    def live(self) -> bool:
        return any(part.table.live for part in self.parts)

    @cached_property
    def survey(self) -> Counter[Kind]:
        """Of all rows, before any is left out."""
        if self.surveyed is not None:
            return self.surveyed
        counts: Counter[Kind] = Counter()
        for part in (each for each in self.parts if not each.table.live):
            for chunk in part.chunks(self.settings, content=False):
                counts.update(_kinds(chunk))
        return counts

    @cached_property
    def counts(self) -> Counter[Kind]:
        """Of the rows that count."""
        if self.sample or self.corrections:
            chunks = self._chosen(Log(), content=False)
            return Counter(kind for _, chunk in chunks for kind in _kinds(chunk))
        return Counter({k: n for k, n in self.survey.items() if self._counts(k[0], k[2])})

    @cached_property
    def classes(self) -> list[str]:
        found = dict.fromkeys([] if self.live else [label for _, _, label in self.counts])
        named = [part.label for part in self.parts if part.is_class]
        if self.settings.label_from_name is not None or self.corrections:
            named = [label for label in named if label in found]
        return [label for label in dict.fromkeys([*named, *found]) if label]

    @property
    def size(self) -> int:
        """0 where it cannot be known."""
        known = [part.table.count for part in self.parts]
        if self.labelled or self.sample or None in known:
            return 0 if self.live else self.counts.total()
        return sum(filter(None, known))

    @cached_property
    def held_out(self) -> str:
        """Test, or else validation, if that has labels and leaves some to fit on; or ''."""
        splits = {split for split, _, label in self.survey if label}
        found = [split for split in (TEST, VALIDATION) if split in splits]
        return found[0] if found and len(splits) > 1 else ""

    @property
    def unlabelled_splits(self) -> list[str]:
        labelled = {split for split, _, label in self.survey if label}
        return sorted({split for split, _, _ in self.survey if split} - labelled)

    def sampled(self) -> Self:
        """With at most --max-per-class rows of each class, in and out of the held-out split."""
        if (most := self.settings.max_per_class) is None:
            return self
        sizes: Counter[Stratum] = Counter()
        for kind, count in self.survey.items():
            sizes[self._stratum(kind)] += count
        sample = {}
        for stratum, size in sizes.items():
            if size > most:
                random = np.random.default_rng(
                    [self.settings.seed, zlib.crc32(ascii(stratum).encode())]
                )
                sample[stratum] = frozenset(random.choice(size, most, replace=False).tolist())
        return replace(self, sample=sample, surveyed=self.survey)

    def side(self, *, held_out: bool) -> Self:
        splits = {"", *(split for split, _, _ in self.survey)}
        left_out = {*self.unlabelled_splits, *([self.held_out] if self.held_out else [])}
        if held_out:
            left_out = splits - {self.held_out}
        parts = [
            p for p in self.parts if p.split not in left_out or (not p.split and _may_be_split(p))
        ]
        return replace(self, parts=parts, left_out=frozenset(left_out), surveyed=self.survey)

    def all_names(self) -> Iterator[str]:
        """Also of the rows that the sample leaves out."""
        for _, chunk in replace(self, sample={})._chosen(Log(), content=False):
            yield from strings(chunk[ITEMS])

    def read(self, log: Log) -> Iterator[tuple[Part, Columns]]:
        """Either all chunks have groups or none has, and so with splits: an export needs that."""
        tables = [part.table for part in self.parts]
        grouped = self.settings.group_from_name is not None or any(
            GROUPS in t.roles for t in tables
        )
        is_split = not self.labelled and self._is_split()
        for part, chunk in self._chosen(log, content=True):
            if grouped:  # an item of no known group is alone in its own
                names = strings(chunk[ITEMS])
                groups = strings(chunk[GROUPS]) if GROUPS in chunk else names
                chunk[GROUPS] = column([g.strip() or n for g, n in zip(groups, names, strict=True)])
            if not is_split:
                del chunk[SPLITS]
            yield part, chunk

    def _is_split(self) -> bool:
        if self.live or any(part.split or SPLITS in part.table.roles for part in self.parts):
            return True
        return any(map(_may_be_split, self.parts)) and any(split for split, _, _ in self.survey)

    def _counts(self, split: str, label: str) -> bool:
        return split not in self.left_out and (bool(label) or not self.labelled)

    def _stratum(self, kind: Kind) -> Stratum:
        split, modality, label = kind
        return bool(split) and split == self.held_out, modality, label

    def _chosen(self, log: Log, *, content: bool) -> Iterator[tuple[Part, Columns]]:
        seen: Counter[Stratum] = Counter()
        for part in self.parts:
            unlabelled = 0
            for chunk in part.chunks(self.settings, content=content):
                if self.left_out:
                    kept = np.array([split not in self.left_out for split in chunk[SPLITS]], bool)
                    chunk = take(chunk, kept)
                if self.labelled:
                    chunk[LABELS] = column(strings(chunk[LABELS]))
                    has_label = chunk[LABELS] != ""
                    names = strings(chunk[ITEMS][~has_label])
                    shown = names[: max(0, _LISTED_SKIPS - unlabelled)]
                    log.skip([Skip(name, part.lack_of_label(self.settings)) for name in shown])
                    unlabelled += len(names)
                    chunk = take(chunk, has_label)
                if self.sample and not part.is_typed:
                    chunk = self._in_sample(chunk, seen)
                if self.corrections:
                    old = zip(strings(chunk[ITEMS]), chunk[LABELS], strict=True)
                    chunk[LABELS] = column([self.corrections.get(*pair) for pair in old])
                    chunk = take(chunk, chunk[LABELS] != "")
                if len(chunk[ITEMS]):
                    yield part, chunk
            if (more := unlabelled - _LISTED_SKIPS) > 0:
                log.skip([Skip(part.table.name, f"{more:,} more items without a label")])

    def _in_sample(self, chunk: Columns, seen: Counter[Stratum]) -> Columns:
        kept = []
        for stratum in map(self._stratum, _kinds(chunk)):
            kept.append(stratum not in self.sample or seen[stratum] in self.sample[stratum])
            seen[stratum] += 1
        return take(chunk, np.array(kept, bool))


def _kinds(chunk: Columns) -> Iterator[Kind]:
    splits, modalities = chunk[SPLITS].tolist(), chunk[MODALITIES].tolist()
    return zip(splits, modalities, strings(chunk[LABELS]), strict=True)


def _may_be_split(part: Part) -> bool:
    """Whether its rows can name splits of their own."""
    return SPLITS in part.table.roles or part.table.folder is not None
