"""The one rule by which the names of folders and files give splits and classes."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import groupby
from pathlib import PurePath
from typing import NamedTuple

from clipsel.files import printable_path

TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
HELD_OUT = (TEST, VALIDATION)  # in the order in which they are tested on

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing", "eval", "evaluation", "holdout", "heldout"], TEST),
}
_WORD = re.compile(r"h[eo]ld[\W_]?out|[^\W\d_]+")
_CAMEL_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")
_PLACEHOLDER = re.compile(r"no[ _-]?label|unlabell?ed|unsup", re.IGNORECASE)
_FILLER = re.compile(r"[\W_]|(?:set|data|split)s?$")


class Place(NamedTuple):
    """What a folder's path says about the files in it."""

    split: str = ""
    label: str = ""
    is_doubtful: bool = False  # it is named as a split, but no other split is there


class SplitName(NamedTuple):
    split: str  # the one that a name has a word for, or ''
    rest: str  # the name's other words

    @property
    def is_bare(self) -> bool:
        return bool(self.split) and not self.rest


@lru_cache(maxsize=4096)  # a column may hold a million different cells
def split_in(name: str) -> SplitName:
    spaced = _CAMEL_HUMP.sub(" ", unicodedata.normalize("NFKC", name))
    words = [_FILLER.sub("", word) for word in _WORD.findall(spaced.lower())]
    splits = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    rest = "".join(word for word in words if word not in _SPLIT_WORDS)
    return SplitName(splits.pop() if len(splits) == 1 else "", rest)


def paired_splits(names: Collection[str]) -> dict[str, str]:
    """Find the splits among names that stand side by side, if they show two different splits.

    Both must have the same other words, as seg_train and seg_test have; or one must be a bare word,
    and a third of the names such words. So test_tube, train_station and train may be classes.
    """
    found = {name: split_in(name) for name in names if split_in(name).split}
    distinct = set(found.values())
    rests = [each.rest for each in distinct]
    share_their_rest = len(set(rests)) < len(rests)
    are_usual = "" in rests and 3 * len(found) >= len(names)
    are_several = len({each.split for each in distinct}) > 1
    if share_their_rest or (are_usual and are_several):
        return {name: each.split for name, each in found.items()}
    return {}


def label_of(name: str) -> str:
    """Return a cell or a folder's name as a label. A placeholder such as no_label is none."""
    name = name.strip()
    return "" if _PLACEHOLDER.fullmatch(name) else name


def find_places(
    root: str,
    folders: Collection[str],
    filled: Collection[str],
    label: str,
    split: str = "",
    level: int = 0,
) -> dict[str, Place]:
    """Find the split and the class of each folder below `root`, by its absolute path.

    The class is the first folder on the way (or the last, at `level` -1) that is no split, and
    that does not merely wrap all the `filled` folders. Without any, `root` is of class `label`.
    """
    root = os.path.abspath(root)
    places, ways = _splits_and_ways(root, _children_of(root, folders), split)
    used = [folder for folder in map(os.path.abspath, filled) if ways[folder]]
    training = [folder for folder in used if places[folder].split == TRAIN]
    around = [os.sep.join(ways[folder][:-1]) for folder in training or used]
    wrapper = PurePath(os.path.commonpath(around or [""])).parts
    for folder, place in places.items():
        way = ways[folder]
        if way[: len(wrapper)] == wrapper[: len(way)]:
            way = way[len(wrapper) :]
        if way:
            places[folder] = place._replace(label=label_of(printable_path(way[level])))
    if not used:
        places[root] = Place(split, label)
    return places


def _children_of(root: str, folders: Collection[str]) -> dict[str, set[str]]:
    """Return the names of the subfolders of each folder that has some."""
    children = defaultdict(set)
    for folder in map(os.path.abspath, folders):
        while len(folder) > len(root) and os.path.basename(folder):
            folder, name = os.path.split(folder)
            children[folder].add(name)
    return children


def _splits_and_ways(
    root: str, children: Mapping[str, set[str]], split: str
) -> tuple[dict[str, Place], dict[str, tuple[str, ...]]]:
    """Return each folder's split, and the names on the way to it that may be classes."""
    places = {root: Place(split)}
    ways: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for _, at_one_depth in groupby(sorted(children, key=_depth), key=_depth):
        parents = {parent: places.get(parent, places[root]).split for parent in at_one_depth}
        # Splits that pair up across one depth are sure, as in cat/train beside dog/test.
        free = {name for parent in parents if not parents[parent] for name in children[parent]}
        sure = set(paired_splits(free))
        for parent, inherited in parents.items():
            names = children[parent]
            inside = {name: children.get(os.path.join(parent, name), set()) for name in names}
            splits = {} if inherited else _folder_splits(inside, sure)
            is_alone = not sure and not paired_splits(names)
            repeats_parent = names == {os.path.basename(parent)}  # as in train/train
            for name in names:
                folder = os.path.join(parent, name)
                is_class = name not in splits and not repeats_parent
                ways[folder] = (*ways[parent], name) if is_class else ways[parent]
                is_doubtful = name in splits and is_alone
                places[folder] = Place(splits.get(name, inherited), is_doubtful=is_doubtful)
    return places, ways


def _folder_splits(subfolders: Mapping[str, Collection[str]], sure: set[str]) -> dict[str, str]:
    """Find the splits among sibling folders. What lies beside `train` is a split of its own."""
    found = paired_splits(subfolders)
    if not found:
        lone = [name for name in subfolders if _is_lone_split(name, subfolders, sure)]
        found = {name: split_in(name).split for name in lone}
    if TRAIN in found.values():
        return {name: found.get(name, printable_path(name)) for name in subfolders}
    return found


def _is_lone_split(name: str, subfolders: Mapping[str, Collection[str]], sure: set[str]) -> bool:
    """Alone, a split's word is a class among its like, as in bus, car and train."""
    split, rest = split_in(name)
    inside = subfolders[name]
    if not split or (rest and name not in sure) or paired_splits(inside):
        return False
    if name in sure or split == TEST:
        return True
    others = [own for other, own in subfolders.items() if other != name]
    if split == VALIDATION and not others:
        return True
    return bool(inside) and (not all(others) or (split == TRAIN and len(others) < 2))


def _depth(folder: str) -> int:
    return folder.rstrip(os.sep).count(os.sep)
