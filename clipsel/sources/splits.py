"""Telling the train, validation and test parts of a data set by their names."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from clipsel.sources import lists, walking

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
    found = _most_splits(by_rest, len(paths))
    others = [path for path in paths if path not in found]
    texts = [path for path in found if path.lower().endswith(".txt")]
    if others and not all(map(lists.lists_paths, texts)):  # as in bug.txt, dev.txt and test.txt
        return {}
    is_alone = len(set(found.values())) == 1
    return {} if is_alone and any(_is_a_class(path, others) for path in found) else found


def _most_splits(by_rest: dict[str, dict[str, str]], count: int) -> dict[str, str]:
    """seg_train beside seg_test or test is a split; train_station beside test_tube is not."""
    every = {path: split for found in by_rest.values() for path, split in found.items()}
    if "" in by_rest and len(every) == count and all(map(os.path.isdir, every)):
        candidates = [every]
    else:
        candidates = [found for _, found in sorted(by_rest.items())]
    several = (found for found in candidates if len(set(found.values())) > 1)
    return next(several, by_rest[""])


def _is_a_class(path: str, others: list[str]) -> bool:
    """Whether the only split's name is an ordinary word here, as in bus, car and train."""
    if not os.path.isdir(path):
        return bool(others) and not path.lower().endswith(walking.TABLE_SUFFIXES)
    split = split_named(_NUMBERING.sub("", os.path.basename(os.path.abspath(path))))
    if not others or split == TEST:
        return False
    if not (inside := walking.subfolder_names(path)):
        return True
    if split == VALIDATION:  # val/cat beside cat, as against valid/front beside invalid
        return inside.isdisjoint(map(os.path.basename, others))
    return len(others) > 1 and all(map(walking.subfolder_names, others))
