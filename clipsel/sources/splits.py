"""Decides which labelled items are fitted on and which are tested on, under which labels."""

import logging
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import cast

from msgspec import structs

from clipsel.errors import InputError
from clipsel.files import StrPath
from clipsel.items import Skip, plain_label
from clipsel.log import Reading, RunLog
from clipsel.settings import LEAST_EXAMPLES, Settings
from clipsel.sources.chunks import Kind
from clipsel.sources.dataset import Dataset, Given
from clipsel.sources.keys import Record
from clipsel.sources.label_files import LabelFile
from clipsel.sources.layout import find_parts
from clipsel.sources.matching import Index
from clipsel.sources.places import HELD_OUT, TRAIN, VALIDATION, split_in
from clipsel.sources.records import Part
from clipsel.sources.roles import Roles, cannot_tell, listed, plain_name
from clipsel.sources.tables import Table
from clipsel.sources.tag_cells import check_joined, refuse_marks
from clipsel.tag_labels import NO_TAG, tags_of

_LEAST_WORD = 3  # letters and symbols such as a and A, or C and C., may well be two classes

_notes = logging.getLogger(__name__)


def open_examples(
    given: Sequence[Given],
    settings: Settings,
    test: Given | None = None,
    relabel: Sequence[StrPath] | StrPath | None = None,
    *,
    takes_tags: bool = False,
) -> tuple[Dataset, Dataset | None]:
    """Open the labelled items to fit on, and those to test on, if there are any."""
    sources = _Labelled(given, settings, tagged=None if takes_tags else False)
    sources.check_labels(may_refuse=True)
    held_out = sources.held_out
    training = sources.training(has_test=test is not None)
    if not training.classes and sources.splits:
        raise sources.lack_of_split("labelled training rows", "fit on")
    sides = [training]
    if test is not None:
        if held_out and held_out not in _splits_of(training.strata):
            _notes.warning("The %s split of %s is left out.", held_out, sources.name)
        sides.append(open_labelled([test], settings, tagged=sources.has_tags))
    elif held_out and not sources.named_split:
        if held_out == VALIDATION:
            _notes.warning("%s has no labelled test split: testing on validation.", sources.name)
        sides.append(sources.testing())
    sides = _spelled_alike(sides)
    paths = [relabel] if isinstance(relabel, str | os.PathLike) else relabel
    if paths:
        sides = _corrected(sides, [LabelFile(path) for path in paths])
    training = sides[0]
    if sources.has_tags:
        return training, sides[1] if len(sides) > 1 else None
    if len(training.classes) < 2:
        raise sources.too_few_classes(training.classes)
    if len(sides) == 1:
        return training, None
    testing = sides[1]
    if unseen := [label for label in testing.classes if label not in training.classes]:
        _notes.warning("These classes stand only among the test items: %s.", listed(unseen))
    return training, testing


def open_labelled(given: Sequence[Given], settings: Settings, *, tagged: bool = False) -> Dataset:
    """Open the labelled items to judge a mask on: the held-out split, where there are splits."""
    sources = _Labelled(given, settings, tagged=tagged)
    sources.check_labels(may_refuse=False)  # the mask says what its classes are
    if sources.splits and not (sources.held_out or sources.named_split):
        raise sources.lack_of_split("labelled test or validation split", "judge")
    judged = sources.testing() if sources.held_out else sources.training()
    return _spelled_alike([judged])[0]


def summarise_reading(
    training: Dataset | None, fitted: int, testing: Dataset | None, tested: int
) -> Reading:
    """Account for all that the sources hold, given how many items were fitted and tested on."""
    sides = [side for side in (training, testing) if side]
    parts = dict.fromkeys(part for side in sides for part in side.parts)
    total = sum(part.survey.total() + part.excluded for part in parts)
    total += sum(not omission.harmless for part in parts for omission in part.omitted)
    fitted_splits = _splits_of(training.strata) if training else []
    tested_splits = _splits_of(testing.strata) if testing else []
    all_splits = _splits_of(kind for part in parts for kind in part.survey)
    tables = [part.table for side in sides for part in side.used_parts]
    columns = dict.fromkeys(name for table in tables for name in table.roles.values() if name)
    return Reading(
        fitted=fitted,
        tested=tested,
        left_out=total - fitted - tested,
        fitted_splits=fitted_splits,
        tested_splits=tested_splits,
        left_out_splits=[each for each in all_splits if each not in fitted_splits + tested_splits],
        columns=list(columns),
    )


class _Labelled:
    """Labelled sources with all their splits. Labels that cannot be meant are refused at once."""

    def __init__(self, given: Sequence[Given], settings: Settings, *, tagged: bool | None) -> None:
        """`tagged` says whether the labels are to be tags. With None, they say that themselves."""
        self.name, self._parts = find_parts(given, Roles(settings, labelled=True), live=False)
        self._settings = settings
        self._whole = Dataset(self.name, self._parts, settings, skipped=[])
        self.has_tags = bool(tagged) or self._whole.has_tags
        if self.has_tags and tagged is False:
            raise InputError(
                f"the labels of {self.name} are tags, and only classes will do here: use clipsel "
                "score to make a mask of tags, or give --tags '' to take each label for a class"
            )
        if self.has_tags:  # a split in which no row happens to have two tags looks one-hot
            self._parts = [
                replace(part, empty_is_no_tag=True) if part.table.hot else part
                for part in self._parts
            ]
            self._whole = replace(self._whole, parts=self._parts)
        self.splits = _splits_of(self._whole.strata)
        self._labels = _labels_by_split(self._whole.strata)
        self.held_out = next((split for split in HELD_OUT if self._labels[split]), "")
        own = split_in(os.path.basename(os.path.abspath(self.name))).split  # as with test.csv
        self.named_split = own if self.splits == [own] and not self._labels[""] else ""

        classes = self._whole.classes
        bare = self._table_without_labels()
        if not classes or (len(classes) == 1 and bare and not bare.origin):
            raise self.too_few_classes(classes)
        self._check_group_pattern()
        for split in self.splits:
            if split in HELD_OUT and not self._labels[split]:
                _notes.warning(
                    "The %s split of %s has no labels, and is left out.", split, self.name
                )

    def check_labels(self, *, may_refuse: bool) -> None:
        classes = list(dict.fromkeys(map(plain_label, self._whole.classes)))
        _note_spellings(_names_in(self._whole, classes), "tags" if self.has_tags else "classes")
        if self.has_tags:
            refuse_marks(classes, self.name)
        if self._settings.tags is None and not self._whole.has_tags:
            check_joined(classes, may_refuse=may_refuse)

    def training(self, *, has_test: bool = False) -> Dataset:
        """Keep the rows that are known to be for training, and list the splits that are not known.

        Those are train; the rows of no split, where their source has no train; a split that the
        user named; and, beside --test, a source that holds only validation rows.
        """
        kept: dict[int, set[str]] = {}
        unknown = []
        for source, sizes in self._split_sizes().items():
            kept[source] = {TRAIN}
            if self.named_split:
                kept[source].add(self.named_split)
            if not sizes[TRAIN]:
                kept[source].add("")
            if has_test and list(sizes) == [VALIDATION]:
                kept[source].add(VALIDATION)
            for split in sorted(sizes.keys() - {*kept[source], *HELD_OUT}):
                where = f"'{split}', which is no split that clipsel knows" if split else "no split"
                unknown.append(Skip(self.name, f"{sizes[split]:,} item(s) in {where}"))
        parts = [
            part
            for part in self._parts
            if part.split in kept[part.source] or part.split not in HELD_OUT
        ]
        return replace(self._whole, splits=kept, skipped=_skips_of(parts) + unknown)

    def testing(self) -> Dataset:
        kept = {part.source: {self.held_out} for part in self._parts}
        skipped = _skips_of(part for part in self._parts if part.split == self.held_out)
        return replace(self._whole, splits=kept, skipped=skipped)

    def lack_of_split(self, what: str, verb: str) -> InputError:
        way_out = "Call them train, validation and test"
        if any(split in self.splits and not self._labels[split] for split in (TRAIN, *HELD_OUT)):
            way_out = "Give each item its label in a column, or by its folder"
        tables = [part.table for part in self._parts]
        if columns := [table.roles["splits"] for table in tables if "splits" in table.roles]:
            way_out += f"; or, to {verb} all rows, rename the column '{columns[0]}'"
        else:
            way_out += f"; or, to {verb} one of them all the same, name its own folder or file"
        splits = listed(self.splits)
        return InputError(f"{self.name} has no {what}: its splits are [{splits}]. {way_out}")

    def too_few_classes(self, classes: list[str]) -> InputError:
        if table := self._table_without_labels():
            flags = "--label-column, or give a source for each class"
            return cannot_tell(table.name, table.header, "labels", flags)
        pattern = self._settings.label_from_name
        if not self._whole.strata:
            way_out = "it holds no items"
        elif pattern is not None:
            way_out = f"--label-from-name '{pattern}' must match the files' stems"
        elif self.held_out and len(self._labels[self.held_out]) > 1:
            others = sorted(self._labels[self.held_out] - self._labels[TRAIN])
            way_out = (
                f"its {self.held_out} split has more, but is never fitted on. clipsel needs "
                f"examples of every class, so move {LEAST_EXAMPLES} or more of each of "
                f"[{listed(others)}] to the training split"
            )
        else:
            way_out = (
                "give a source for each (such as FOLDER/*.txt), a folder with a subfolder for "
                "each, a table or vector file with labels, or --label-from-name"
            )
        if faults := [skip for skip in _skips_of(self._parts) if not skip.harmless]:
            way_out += f". Skipped {faults[0]}"
        if classes:
            way_out += ". To get one thing out of a pile, use clipsel find PILE --examples FOLDER"
        way_out += ". To label a pile, use clipsel sort PILE --answers answers.csv --review"
        found = f"only '{classes[0]}'" if classes else "none"
        return InputError(f"two or more classes are needed, and {self.name} has {found}: {way_out}")

    def _split_sizes(self) -> dict[int, Counter[str]]:
        """Count the rows of each split, by source."""
        sizes: dict[int, Counter[str]] = {part.source: Counter() for part in self._parts}
        for part in self._parts:
            for (split, _, _), count in part.survey.items():
                sizes[part.source][split] += count
        return sizes

    def _check_group_pattern(self) -> None:
        pattern = self._settings.group_from_name
        if pattern is None:
            return
        for _, chunk in self._whole.records(RunLog(), content=False):
            if chunk.groups is not None and chunk.groups.any():
                return
        raise InputError(f"--group-from-name '{pattern}' matches no item's stem")

    def _table_without_labels(self) -> Table | None:
        """Find a table that has columns to choose the labels from."""
        if self._settings.label_from_name is not None:
            return None
        for part in self._parts:
            if not part.is_class and part.table.spare_columns and "labels" not in part.table.roles:
                return part.table
        return None


def _splits_of(kinds: Iterable[Kind]) -> list[str]:
    return list(dict.fromkeys(split for split, _, _ in kinds if split))


def _labels_by_split(kinds: Iterable[Kind]) -> dict[str, set[str]]:
    labels = defaultdict(set)
    for split, _, label in kinds:
        if label:
            labels[split].add(plain_label(label).casefold())
    known = labels[TRAIN] | labels[""]
    for split in HELD_OUT:  # a lone label such as -1 or images only fills the place
        if known and len(labels[split]) == 1:
            labels[split] &= known - {NO_TAG}
    return labels


def _skips_of(parts: Iterable[Part]) -> list[Skip]:
    """List the skips, with those first that are most likely the data."""
    omitted = [(omission, part.label) for part in parts for omission in part.omitted]
    omitted.sort(key=lambda pair: pair[0].priority)
    return [omission.skip(label) for omission, label in omitted]


def _spelled_alike(sides: list[Dataset]) -> list[Dataset]:
    """Make one class of a number, or a word with accents, that is spelled in two ways."""
    labels = {label for side in sides for label in side.classes}
    uses = Counter(plain_label(label) for label in labels)
    spellings = {label: plain_label(label) for label in labels if uses[plain_label(label)] > 1}
    return [replace(side, spellings={**side.spellings, **spellings}) for side in sides]


def _note_spellings(names: list[str], kind: str) -> None:
    """Point out classes or tags that are spelled alike."""
    words = {each: plain_name(unicodedata.normalize("NFKC", each)).rstrip(".") for each in names}
    uses = Counter(word for word in words.values() if len(word) >= _LEAST_WORD)
    if alike := [label for label, word in words.items() if uses[word] > 1]:
        _notes.warning("These are separate %s, though spelled alike: %s.", kind, listed(alike))


def _names_in(dataset: Dataset, labels: Iterable[str]) -> list[str]:
    """List the classes or the tags that these labels of a data set name."""
    if not dataset.has_tags:
        return list(labels)
    return sorted({tag for label in labels for tag in tags_of(label, dataset.settings.tags)})


def _corrected(sides: list[Dataset], files: list[LabelFile]) -> list[Dataset]:
    """Apply corrected labels. A name that fits items of both sides stands for the training item."""

    def lookup(last_parts: Collection[str] | None) -> Iterator[Record]:
        for rank, side in enumerate(sides):
            unsampled = replace(side, settings=structs.replace(side.settings, max_per_class=None))
            yield from unsampled.keyed(last_parts, rank)

    index = Index(lookup)
    classes = {"", *sides[0].classes, *sides[-1].classes}
    spellings = {plain_label(label): label for label in sorted(classes)}
    corrections: dict[Part, dict[int, str]] = defaultdict(dict)
    for file in files:
        labels = []
        for place, row in file.match_records(index).items():
            part, number, name = cast(tuple[Part, int, str], place)
            if _lies_under(row.item, row.label) and not _lies_under(name, row.label):
                continue  # the row corrects nothing, and the item has since gone to another class
            label = spellings.get(plain_label(row.label), row.label)
            if corrections[part].setdefault(number, label) != label:
                raise file.error(row, f"an earlier file gives '{row.item}' another label")
            labels.append(label)
        known = {"", *_names_in(sides[0], classes)}
        if unknown := sorted(set(_names_in(sides[0], labels)) - known):
            kind = "tags" if sides[0].has_tags else "classes"
            _notes.warning("%s brings new %s: %s.", file.path, kind, listed(unknown))
        if "" in labels:
            _notes.warning("%s leaves out %d item(s).", file.path, labels.count(""))
    return [replace(side, corrections=corrections) for side in sides]


def _lies_under(name: str, label: str) -> bool:
    """Tell whether an item's name gives it this label, as cat/1.png and cat.npy:7 do."""
    path = PurePath(name)
    return label in path.parent.parts or label == path.stem
