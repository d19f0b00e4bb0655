"""Gathers what the reports on tags show."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from clipsel.api.reports import write_report
from clipsel.files import StrPath
from clipsel.items import Item, Vectors
from clipsel.render import tags
from clipsel.tag_results import TagAnswer, TagScore

_FIRST_ANSWERS = 200
_SUREST = 4  # of each tag: one row of the page
_SHOWN_TAGS = 30  # with their items: each picture adds to the page's size
_SHOWN_SUSPECTS = 24


def write_tag_report(path: StrPath, command: str, **values: Any) -> None:
    write_report(path, f"tags_{command}", tags=tags, shown_tags=_SHOWN_TAGS, **values)


def write_score_report(
    path: StrPath,
    result: TagScore,
    items: Sequence[Item],
    probabilities: Vectors,
    suspect_rows: Sequence[int],
) -> None:
    """`probabilities` [N, T] are the examples' held-out ones."""
    surest = {}
    for tag, own in zip(result.mask.classes[:_SHOWN_TAGS], probabilities.T, strict=False):
        rows = np.argsort(-own, kind="stable")[:_SUREST]
        surest[tag] = [(items[row], float(own[row])) for row in rows]
    suspects = [items[row] for row in suspect_rows[:_SHOWN_SUSPECTS]]
    write_tag_report(path, "score", result=result, surest=surest, suspects=suspects)


class TagSheet:
    """Keeps what the report of `compare` shows."""

    def __init__(self) -> None:
        self.first: list[TagAnswer] = []
        self.surest: dict[str, list[tuple[Item, float]]] = defaultdict(list)
        self.untagged: list[Item] = []  # the first of them

    def add(self, items: Sequence[Item], answers: list[TagAnswer]) -> None:
        self.first += answers[: _FIRST_ANSWERS - len(self.first)]
        for item, answer in zip(items, answers, strict=True):
            for tag in answer.tags:
                self.surest[tag].append((item, answer.probabilities[tag]))
            if not answer.tags and len(self.untagged) < _SUREST:
                self.untagged.append(item)
        for tag, own in self.surest.items():
            self.surest[tag] = heapq.nlargest(_SUREST, own, key=lambda shown: shown[1])
