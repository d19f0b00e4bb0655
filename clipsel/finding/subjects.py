"""A search, as the review page sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from clipsel.finding.answers import Answers
from clipsel.finding.review import Guess, Hint
from clipsel.finding.session import Session
from clipsel.items import Item
from clipsel.log import RunLog
from clipsel.render.piles import found_summary


@dataclass
class SearchSubject:
    session: Session
    heading: str
    examples: Sequence[Item]
    wants_mask: bool
    takes_names: bool = False
    answers: Answers = field(init=False)

    def __post_init__(self) -> None:
        self.answers = self.session.answers

    def names(self) -> list[str]:
        return ["yes", "no"]

    def questions(self, count: int) -> list[int]:
        return self.session.questions(count)

    def hints(self, rows: Sequence[int]) -> list[Hint]:
        return [Hint()] * len(rows)

    def results(self, label: str) -> Sequence[int]:
        """Before there is a cut, the best matches come first, as nothing is certain yet."""
        search = self.session.search()
        matches = self.session.matches()
        if search.stage != "ranked":
            matches = matches[::-1]
        rows: list[int] = matches[np.argsort(search.checked[matches], kind="stable")].tolist()
        return rows

    def guesses(self, rows: Sequence[int]) -> list[Guess]:
        search = self.session.search()
        if search.stage == "ranked":
            return [Guess("yes", None)] * len(rows)
        return [Guess("yes", search.chance_by_rank(row)) for row in rows]

    def doubts(self, rows: Sequence[int]) -> Sequence[float]:
        search = self.session.search()
        targets = {"yes": 1, "no": 0}
        labels = [self.answers.labels.get(row, "") for row in rows]
        return [
            abs(targets[label] - search.chance_by_rank(row)) if label in targets else 1
            for row, label in zip(rows, labels, strict=True)
        ]

    def summary(self) -> list[str]:
        return found_summary(self.session.found(RunLog()))

    def obstacle(self) -> str:
        return self.session.lack_for_mask() if self.wants_mask else ""
