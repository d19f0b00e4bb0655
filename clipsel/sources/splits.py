"""Telling the train, validation and test parts of a data set by their names."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from clipsel.sources import walking

TRAIN, VALIDATION, TEST = "train", "validation", "test"

_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}
_WORD = re.compile(rf"(?<![a-z])({'|'.join(_WORDS)})(?![a-z])")
_NUMBERING = re.compile(r"\d+-of-\d+(-[0-9a-f]+)?|[\d\W_]+")


def split_named(word: str) -> str:
    """The split that this very word names, or ''."""
    return _WORDS.get(word.strip().lower(), "")


def split_of_path(path: str, label: str) -> str:
    """Of split/class/file or split/file. A class may be named `train`."""
    above, parent = ["", "", *path.rsplit(os.sep, 3)][-3:-1]
    return split_named(above) or ("" if parent == label else split_named(parent))


def find_splits(paths: Sequence[str]) -> dict[str, str]:
    """The split of each of these folders or files that is one."""
    by_rest: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        name = os.path.basename(os.path.abspath(path)).lower()
        stem = name if os.path.isdir(path) else os.path.splitext(name)[0]
        if word := _WORD.search(stem):
            rest = _NUMBERING.sub("", stem[: word.start()] + stem[word.end() :])
            by_rest[rest][path] = _WORDS[word[0]]
    # seg_train beside seg_test are splits; train_station beside test_tube are not.
    for _, found in sorted(by_rest.items()):
        if len(set(found.values())) > 1:
            return found
    found = by_rest[""]
    others = [path for path in paths if path not in found]
    return {} if any(_is_a_class(path, others) for path in found) else found


def _is_a_class(path: str, others: list[str]) -> bool:
    """Whether the only split's name is an ordinary word here, as in bus, car and train."""
    if not os.path.isdir(path):
        return bool(others) and not path.lower().endswith(walking.TABLE_SUFFIXES)
    if not others or split_named(os.path.basename(os.path.abspath(path))) == TEST:
        return False
    if not walking.has_subfolders(path):
        return True
    return len(others) > 1 and all(map(walking.has_subfolders, others))
