"""Sets the tags that items were given against those of their labels."""

from collections import Counter
from collections.abc import Sequence, Set

import numpy as np

from clipsel.errors import InputError
from clipsel.items import Flags, Indices, Item, Vectors, group_numbers
from clipsel.predict.statistics import Floats, wilson_interval
from clipsel.predict.tags import Tagger
from clipsel.results import DIGITS, ClassResult, Mistake
from clipsel.tag_labels import label_with
from clipsel.tag_results import TagEvaluation

_MOST_LISTED_ERRORS = 200  # enough to see what goes wrong
_DOUBT = 0.1  # a label is suspect under this probability


def marks_of(tag_sets: Sequence[Set[str]], tags: Sequence[str]) -> Flags:
    """Say whether each item has each of these tags: [N, T]."""
    numbers = {tag: number for number, tag in enumerate(tags)}
    marks = np.zeros((len(tag_sets), len(tags)), bool)
    for row, own in enumerate(tag_sets):
        marks[row, [numbers[tag] for tag in own if tag in numbers]] = True
    return marks


class TagCounts:
    """The figures of answers [N, T] against the truth [N, T]."""

    def __init__(self, given: Flags, truth: Flags) -> None:
        self._truth = truth
        self._is_right = given == truth
        self._found = (given & truth).sum(0)  # [T]
        self._answered = given.sum(0)  # [T]
        self._counts = truth.sum(0)  # [T]
        self._is_tested = self._counts > 0  # [T]

    def by_tag(self, tags: Sequence[str]) -> list[ClassResult]:
        columns = zip(tags, self._found, self._counts, self._answered, strict=True)
        return [
            ClassResult(tag, int(count), _share(found, count), _share(found, answered))
            for tag, found, count, answered in columns
        ]

    @property
    def micro_f1(self) -> float:
        return _share(2 * self._found.sum(), self._answered.sum() + self._counts.sum()) or 0.0

    @property
    def macro_f1(self) -> float:
        f1 = 2 * self._found / (self._answered + self._counts).clip(min=1)
        return round(float(f1[self._is_tested].mean()), DIGITS)

    @property
    def accuracies(self) -> Floats:  # [T]
        """The mean of the share that is right among a tag's items, and among the rest."""
        sides = self._sides()
        present = sum(side.any(0).astype(int) for side in sides)
        return np.asarray(sum(map(self._share_right, sides)) / present)

    @property
    def accuracy(self) -> float:
        return round(float(self.accuracies[self._is_tested].mean()), DIGITS)

    def interval(self, groups: Indices) -> tuple[float, float]:
        """Give the accuracy's 95% interval, from how much each group [N] of items moves it."""
        moves = np.zeros(len(groups))
        for side in self._sides():
            weights = self._is_tested / (2 * self._is_tested.sum() * side.sum(0).clip(min=1))
            moves += (side & self._is_right) @ weights - side @ (weights * self._share_right(side))
        variance = (np.bincount(groups, moves) ** 2).sum()
        accuracy = self.accuracy
        size = accuracy * (1 - accuracy) / variance if variance > 1e-12 else groups.max() + 1
        low, high = wilson_interval(accuracy, float(size))
        return round(low, DIGITS), round(high, DIGITS)

    def _sides(self) -> tuple[Flags, Flags]:
        return self._truth, ~self._truth

    def _share_right(self, side: Flags) -> Floats:  # [T]
        return np.asarray((side & self._is_right).sum(0) / side.sum(0).clip(min=1))


def _share(part: float, whole: float) -> float | None:
    return round(float(part / whole), DIGITS) if whole else None


def doubts(probabilities: Vectors, truth: Flags, shares: Floats) -> Vectors:
    """Give the probability [N, T] of the opposite of each suspect label, and 0 for the others.

    A rare tag is unlikely for most of its own items, so a label must be unlikely at even odds too.
    """
    with_tag = probabilities / shares.astype(np.float32)
    even = with_tag / (with_tag + (1 - probabilities) / (1 - shares.astype(np.float32)))
    against = np.where(truth, 1 - probabilities, probabilities)
    against_at_even = np.where(truth, 1 - even, even)
    return np.asarray(against * (np.minimum(against, against_at_even) > 1 - _DOUBT))


class TagCard:
    """A mask's answers to distinct labelled items."""

    def __init__(
        self,
        tagger: Tagger,
        items: Sequence[Item],
        tag_sets: Sequence[Set[str]],
        probabilities: Vectors,
        copies: int,
    ) -> None:
        truth = marks_of(tag_sets, tagger.tags)
        if not truth.any():
            raise InputError(
                f"no item has any of the mask's tags, such as '{tagger.tags[0]}'. "
                "If a label holds several, name what parts them with --tags"
            )
        given = probabilities > tagger.cuts
        counts = TagCounts(given, truth)
        groups = group_numbers(items)
        is_wrong = given != truth
        sureness = (np.where(truth, 1 - probabilities, probabilities) * is_wrong).max(1)
        wrong_rows = np.flatnonzero(is_wrong.any(1))
        surest = wrong_rows[np.argsort(-sureness[wrong_rows], kind="stable")][:_MOST_LISTED_ERRORS]
        errors = [
            Mistake(
                item=items[row].name,
                label=label_with(tag_sets[row]),
                answer=label_with(tagger.given(probabilities[row])),
                probability=round(float(sureness[row]), DIGITS),
                text=items[row].text,
            )
            for row in surest
        ]
        known = set(tagger.tags)
        unknown = Counter(tag for own in tag_sets for tag in sorted(own) if tag not in known)
        at_even_odds = probabilities > np.array(list(tagger.shares.values()))

        self.wrong_items = [items[row] for row in surest]
        self.evaluation = TagEvaluation(
            micro_f1=counts.micro_f1,
            macro_f1=counts.macro_f1,
            accuracy=counts.accuracy,
            accuracies=dict(
                zip(tagger.tags, counts.accuracies.round(DIGITS).tolist(), strict=True)
            ),
            interval=counts.interval(np.arange(len(items)) if groups is None else groups),
            plain_accuracy=round(1 - len(wrong_rows) / len(items), DIGITS),
            nearest_accuracy=TagCounts(at_even_odds, truth).accuracy,
            count=len(items),
            copies=copies,
            classes=counts.by_tag(tagger.tags),
            confusion=None,
            confused=[],
            undecided=0.0,
            shares=tagger.shares,
            unrelated=0.0,
            errors=errors,
            error_count=len(wrong_rows),
            unknown_labels=dict(unknown),
        )
