"""The ways in which a table gives several labels to a row, and labels that only look like that."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

from clipsel.errors import InputError
from clipsel.sources.chunks import Cells, column
from clipsel.sources.places import label_of
from clipsel.sources.roles import listed
from clipsel.tag_labels import label_with, listed_tags, tags_of, written_tags

_ONES = ("1", "1.0", "True")
_ZEROS = ("0", "0.0", "False")
_SEPARATORS = "|;,+ "
_GAP = re.compile(r"[\s,;|+]+")  # between the labels of a mixture

_notes = logging.getLogger(__name__)


def with_lists_as_labels(cells: Cells, name: str, path: str) -> Cells:
    """Write each list in a column of labels as one string."""

    def as_label(cell: Any) -> Any:
        if not isinstance(cell, list | dict):
            return cell
        tags = listed_tags(cell)
        if tags is None:
            raise InputError(f"'{name}' in {path} holds several values, and no list of tags")
        return json.dumps(tags, ensure_ascii=False)

    return column(map(as_label, cells))


def split_label(label: str, separator: str) -> str:
    """Write a label as the list of the tags that the separator parts. An empty one has none."""
    return label if written_tags(label) is not None else label_with(tags_of(label, separator))


class HotColumns:
    """Columns of 0 and 1 that each stand for a label: for classes, or for tags."""

    def __init__(self, names: Sequence[str], *, are_tags: bool) -> None:
        self._names = names
        self.are_tags = are_tags

    @classmethod
    def among(
        cls, names: Sequence[str], head: Iterable[Sequence[Any]], separator: str | None
    ) -> "HotColumns | None":
        """Judge by the first rows' cells. They are tags if a row has two, or --tags says so."""
        if len(names) < (1 if separator else 2):
            return None
        most = 0
        for cells in head:
            marked = _marked(names, cells)
            if marked is None:
                return None
            most = max(most, len(marked))
        if most > 1 and separator == "":
            return None
        return cls(names, are_tags=most > 1 or bool(separator))

    def label(self, cells: Sequence[Any]) -> str | None:
        """Give a row's label, or None if a cell is neither 0 nor 1."""
        marked = _marked(self._names, cells)
        if marked is None:
            return None
        if self.are_tags or len(marked) > 1:
            return label_with(filter(label_of, marked))  # Roboflow has a column Unlabeled
        return marked[0] if marked else ""


def _marked(names: Sequence[str], cells: Sequence[Any]) -> list[str] | None:
    marked = []
    for name, cell in zip(names, cells, strict=True):
        written = str(cell).strip()
        if written in _ONES:
            marked.append(name.strip())
        elif written not in _ZEROS:
            return None
    return marked


def refuse_marks(labels: Iterable[str], source: str) -> None:
    """A list such as [0, 1, 1] has a place for each tag, and would pass for the tags 0 and 1."""
    for label in labels:
        tags = written_tags(label) or ()
        if len(tags) > len(set(tags)) and set(tags) <= {*_ONES, *_ZEROS}:
            raise InputError(
                f"the label {label[:60]} in {source} marks its tags by 0 and 1, and does not name "
                "them: list the names, or give each tag a column of its own"
            )


def check_joined(classes: Sequence[str], *, may_refuse: bool) -> None:
    """Speak up about labels that look like several. A few, such as tiger cat, may be just names."""
    known = set(classes)
    pieces = {label: _GAP.split(label) for label in classes if _GAP.search(label)}
    joined = [label for label, own in pieces.items() if known.issuperset(own)]
    mixed = [label for label, own in pieces.items() if not known.isdisjoint(own)]
    mixtures_are_common = len(mixed) > 1 and 3 * len(mixed) >= len(classes)
    if not joined and not mixtures_are_common:
        return
    shown = joined + [label for label in mixed if label not in joined and mixtures_are_common]
    separator = next((each for each in _SEPARATORS if each in shown[0]), " ")
    way_out = f"give --tags '{separator}' if an item can have several, or --tags '' if not"
    if may_refuse and 3 * len(joined) >= len(classes):
        raise InputError(f"a label such as '{joined[0]}' looks like several: {way_out}")
    names = listed(f"'{label}'" for label in shown)
    _notes.warning("Each mixture of labels is a class of its own: %s. So %s.", names, way_out)
