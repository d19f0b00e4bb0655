"""Listing a folder, and the one rule by which the names of folders give splits and classes."""

import os
import re
import stat
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatch
from functools import lru_cache
from itertools import groupby
from pathlib import PurePath
from typing import NamedTuple

from clipsel.decoding import RAW_SUFFIXES
from clipsel.errors import cause
from clipsel.files import printable_path
from clipsel.items import Modality, Skip

TRAIN, VALIDATION, TEST = "train", "validation", "test"
HELD_OUT = (TEST, VALIDATION)  # in the order in which they are tested on

VECTOR_SUFFIXES = (".npy", ".npz", ".parquet")
ROW_SUFFIXES = (*VECTOR_SUFFIXES, ".csv", ".tsv", ".jsonl", ".ndjson")
TEXT_SUFFIXES = (".txt", ".md")
ITEM_SUFFIXES = (
    *TEXT_SUFFIXES,
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".avif", ".avifs", ".heic", ".heif", ".hif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
)
ADDRESS = re.compile(r"[a-zA-Z][\w+.-]+://|data:")
WITHOUT_HEADER = "Without a header, give the columns' numbers, from 1"

_MAX_PICTURE_BYTES = 2**31
_OTHER_FILES = {
    **dict.fromkeys([".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"], "an archive: unpack it"),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], "a workbook: save its sheet as CSV UTF-8"),
    ".json": "JSON: for a table, write one object on each line of a .jsonl file",
    "": "not a picture: if it is a table, name it as the source, with --text-column and "
    f"--label-column. {WITHOUT_HEADER}",
}
# What file managers, and Spark, leave behind.
_CLUTTER = re.compile(
    r"\..*|__macosx|@eadir|\$recycle\.bin|(eh)?thumbs\.db|desktop\.ini|icon\r"
    r"|_success|_temporary|_(common_)?metadata|_(started|committed)_\w+",
    re.IGNORECASE | re.DOTALL,
)
_ABOUT_THE_FOLDER = re.compile(
    r"(readme|licen[cs]e|credits)((\.\w+)?\.(txt|md|rst))?|.*mask\.json|.*submission\w*\.csv",
    re.IGNORECASE,
)
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing", "eval", "evaluation", "holdout", "heldout"], TEST),
}
_WORD = re.compile(r"h[eo]ld[\W_]?out|[^\W\d_]+")
_PLACEHOLDER = re.compile(r"no[ _-]?label|unlabell?ed|unsup", re.IGNORECASE)
_FILLER = re.compile(r"[\W_]|(?:set|data|split)s?$")


class Place(NamedTuple):
    """What a folder's path says about the files in it."""

    split: str = ""
    label: str = ""
    is_doubtful: bool = False  # it is named as a split, but no other split is there


class Listing:
    """Every file below a folder, as an item, a file of rows or a skip with its reason."""

    def __init__(self, root: str, include: Sequence[str] | None, *, peek: bool = True) -> None:
        """With `peek`, files of unknown suffixes are opened, to see whether they are pictures."""
        self.root, self.folders = root, [root]
        self.items, self.tables = list[str](), list[str]()
        self.skipped: dict[str, Skip] = {}  # by path
        files = sorted(self._walk(), key=lambda path: path.replace(os.sep, "\0"))
        self.excluded = {path for path in files if include and not _matches(path, root, include)}
        tables = {path for path in files if path.lower().endswith(ROW_SUFFIXES)}
        if tables <= self.excluded:  # patterns for pictures leave the tables that label them
            self.excluded -= tables
        for path in files:
            if path in self.excluded or not (peek or path.lower().endswith(ITEM_SUFFIXES)):
                continue
            if _ABOUT_THE_FOLDER.fullmatch(os.path.basename(path)):
                self.skip(path, "describes the folder", harmless=True)
            elif fault := fault_of(path, is_table=path in tables):
                self.skip(path, fault)
            else:
                (self.tables if path in tables else self.items).append(path)

    def skip(self, path: str, reason: str, *, harmless: bool = False) -> None:
        self.skipped[path] = Skip(printable_path(path), reason, "", harmless)

    def _walk(self) -> Iterator[str]:
        def failed(error: OSError) -> None:
            self.skip(error.filename, cause(error))

        top, seen = PurePath(os.path.realpath(self.root)), set[PurePath]()
        for folder, subfolders, names in os.walk(self.root, onerror=failed, followlinks=True):
            start = os.path.join(folder, "")
            yield from (start + name for name in names if not _CLUTTER.fullmatch(name))
            for name in sorted(subfolders):
                real = PurePath(os.path.realpath(path := start + name))
                is_hidden = any(part.startswith(".") for part in real.parts[len(top.parts) :])
                is_walked = os.path.islink(path) and real.is_relative_to(top) and not is_hidden
                if _CLUTTER.fullmatch(name):
                    subfolders.remove(name)
                elif real in seen or is_walked or top.is_relative_to(real):  # or a link upward
                    self.skip(path, "a link back into its own folders", harmless=True)
                    subfolders.remove(name)
                else:
                    seen.add(real)
                    self.folders.append(path)
            subfolders.sort()


def _matches(path: str, root: str, patterns: Sequence[str]) -> bool:
    """Tell whether a file's name, or its path below the root, matches a pattern."""
    below = path.removeprefix(os.path.join(root, "")).lower()
    names = below, os.path.basename(below)
    return any(fnmatch(name, pattern.lower()) for name in names for pattern in patterns)


def fault_of(path: str, *, is_table: bool = False) -> str:
    """Say why a file is not one picture or one text, or else no table; or give ''."""
    try:
        status, name = os.stat(path), path.lower()
    except (OSError, ValueError) as error:
        return cause(error)
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would wait for ever
        return "not a regular file"
    if status.st_size == 0:
        return "empty file"
    if is_table or name.endswith(TEXT_SUFFIXES):
        return ""
    if not name.endswith(ITEM_SUFFIXES) and not name.endswith(RAW_SUFFIXES):
        from clipsel.decoding.pictures import is_picture

        if not is_picture(path):
            return _OTHER_FILES.get(PurePath(name).suffix, "not a picture or a .txt or .md text")
    return "over the limit of 2 GB" if status.st_size > _MAX_PICTURE_BYTES else ""


def modality_by_name(path: str) -> Modality:
    return "text" if path.lower().endswith(TEXT_SUFFIXES) else "image"


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def is_metadata(path: str) -> bool:
    return stem_of(path).lower() == "metadata"


@lru_cache(4096)
def split_in(name: str) -> tuple[str, str]:
    """Return the one split that a name has a word for, or '', and the name's other words."""
    name = re.sub("(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()
    words = [_FILLER.sub("", word) for word in _WORD.findall(name)]
    splits = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    rest = "".join(word for word in words if word not in _SPLIT_WORDS)
    return splits.pop() if len(splits) == 1 else "", rest


def paired_splits(names: Collection[str]) -> dict[str, str]:
    """Find the splits among names that stand side by side, if they show two different splits.

    Both must have the same other words, as seg_train and seg_test have; or one must be a bare word,
    and a third of the names such words. So test_tube, train_station and train may be classes.
    """
    found = {name: split_in(name) for name in names if split_in(name)[0]}
    kinds = set(found.values())
    rests = [rest for _, rest in kinds]
    is_usual = "" in rests and 3 * len(found) >= len(names)
    if len(set(rests)) < len(rests) or (is_usual and len({split for split, _ in kinds}) > 1):
        return {name: split for name, (split, _) in found.items()}
    return {}


def _folder_splits(subfolders: Mapping[str, Collection[str]], sure: set[str]) -> dict[str, str]:
    """Find the splits among sibling folders. What lies beside `train` is a split of its own."""
    found = paired_splits(subfolders)
    for name, inside in () if found else subfolders.items():
        split, rest = split_in(name)
        if not split or (rest and name not in sure) or paired_splits(inside):
            continue
        # Alone, a split's word is a class among its like, as in bus, car and train.
        others = [own for other, own in subfolders.items() if other != name]
        is_deeper = inside and (not all(others) or (split == TRAIN and len(others) < 2))
        if is_deeper or name in sure or split == TEST or (split == VALIDATION and not others):
            found[name] = split
    if TRAIN in found.values():
        return {name: found.get(name, printable_path(name)) for name in subfolders}
    return found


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
    root, children = os.path.abspath(root), defaultdict[str, set[str]](set)
    for folder in map(os.path.abspath, folders):
        while len(folder) > len(root) and os.path.basename(folder):
            folder, name = os.path.split(folder)
            children[folder].add(name)
    places, ways = {root: Place(split)}, defaultdict[str, tuple[str, ...]](tuple)
    for _, level_up in groupby(sorted(children, key=_depth), _depth):
        parents = {parent: places.get(parent, places[root]).split for parent in level_up}
        # Splits that pair up across one depth are sure, as in cat/train beside dog/test.
        free = {name for parent in parents if not parents[parent] for name in children[parent]}
        sure = set(paired_splits(free))
        for parent, above in parents.items():
            names = children[parent]
            inside = {name: children.get(os.path.join(parent, name), ()) for name in names}
            splits = {} if above else _folder_splits(inside, sure)
            is_alone = not sure and not paired_splits(names)
            for name in names:
                folder = os.path.join(parent, name)
                is_class = name not in splits and names != {os.path.basename(parent)}  # train/train
                ways[folder] = (*ways[parent], name) if is_class else ways[parent]
                places[folder] = Place(splits.get(name, above), "", name in splits and is_alone)
    used = [folder for folder in map(os.path.abspath, filled) if ways[folder]]
    training = [folder for folder in used if places[folder].split == TRAIN]
    around = [os.sep.join(ways[folder][:-1]) for folder in training or used]
    wrapper = PurePath(os.path.commonpath(around or [""])).parts
    for folder, place in places.items():
        way = ways[folder]
        if way[: len(wrapper)] == wrapper[: len(way)]:
            way = way[len(wrapper) :]
        places[folder] = place._replace(label=label_of(printable_path(way[level])) if way else "")
    return places if used else places | {root: Place(split, label)}


def _depth(folder: str) -> int:
    return folder.rstrip(os.sep).count(os.sep)


def label_of(name: str) -> str:
    """Return a cell or a folder's name as a label. A placeholder such as no_label is none."""
    return "" if _PLACEHOLDER.fullmatch(name.strip()) else name.strip()
