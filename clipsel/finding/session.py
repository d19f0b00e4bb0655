"""One search, which follows a person's answers as they come."""

import numpy as np

from clipsel.errors import InputError
from clipsel.explaining.vocabulary import text_of
from clipsel.finding.answers import SKIP, Answers
from clipsel.finding.pile import Floats
from clipsel.finding.search import PAGE, Said, Search, search
from clipsel.items import Indices, Item
from clipsel.log import RunLog
from clipsel.pile_results import Found, Match
from clipsel.settings import LEAST_EXAMPLES

_SPELLINGS = {
    "yes": ("yes", "y", "true", "1", "1.0"),
    "no": ("no", "n", "false", "0", "0.0"),
    SKIP: (SKIP, "?", "unsure"),
}
CHOICES = {word: label for label, words in _SPELLINGS.items() for word in words}

MASK_NEEDS = (
    "a mask needs more answers: at least ten to the questions of --review or --ask, with six "
    "yes or examples and six no"
)

# The best cut for F1 is half of the F1 that is reached, which is mostly 0.6 to 0.8.
_MASK_CUT = 0.35


class Session:
    """A pile's answers, the log-odds that words add to its rows, and where to cut."""

    def __init__(
        self,
        answers: Answers,
        words: Floats | float,
        top: int | None = None,
        min_precision: float | None = None,
    ) -> None:
        self.answers = answers
        self._words = words
        self._top = top
        self._min_precision = min_precision
        self._fitted: tuple[dict[int, Said], Search] | None = None

    def search(self) -> Search:
        given = self.answers.given
        origins = self.answers.origins
        said = {row: Said(label == "yes", origins[row]) for row, label in given.items()}
        if self._fitted is None or self._fitted[0] != said:
            self._check_copies(given)
            self._fitted = said, search(self.answers.pile, self._words, said)
        return self._fitted[1]

    def questions(self, count: int) -> list[int]:
        passed_over = self.answers.labels.keys() - self.answers.given.keys()
        return self.search().questions(count, passed_over)

    def matches(self) -> Indices:
        result = self.search()
        stage = result.stage
        if self._top is not None or stage == "ranked":
            return result.best_first[: self._top or PAGE]
        return result.best_first[:0] if stage == "absent" else result.above_cut(self._min_precision)

    def found(self, log: RunLog) -> Found:
        """Return the result so far."""
        result = self.search()
        rows = self.matches()
        stage = result.stage
        claims = stage != "ranked"
        items = [self.answers.items[row] for row in rows]
        chances = result.probabilities[rows].round(4).tolist()
        matches = map(
            Match,
            [item.name for item in items],
            result.scores[rows].round(3).tolist(),
            chances if claims else [None] * len(rows),
            result.checked[rows].tolist(),
            map(shown_text, items),
        )
        return Found(
            stage=stage,
            searched=len(self.answers.items),
            checked=len(self.answers.given),
            unused=len(result.answers) - len(result.ranking.bearing),
            count=result.count() if claims else None,
            precision=result.precision(rows) if claims and len(rows) else None,
            matches=list(matches),
            skipped=log.skipped,
            truncated=log.truncated,
        )

    def mask_sides(self) -> tuple[Indices, Indices]:
        """Return the distinct rows from which a mask learns the thing, and all the others."""
        pile = self.answers.pile
        likely = np.flatnonzero(self.search().probabilities >= _MASK_CUT)
        wanted = np.union1d(pile.original[likely], pile.examples)
        return wanted, np.setdiff1d(pile.distinct, wanted)

    def lack_for_mask(self) -> str:
        """Say why no mask can be made yet, if so. Its folds must keep enough of each side."""
        result = self.search()
        claims = result.stage in ("cut", "settled") and result.count() is not None
        return (
            "" if claims and min(map(len, self.mask_sides())) > LEAST_EXAMPLES + 1 else MASK_NEEDS
        )

    def _check_copies(self, given: dict[int, str]) -> None:
        first_rows: dict[int, int] = {}
        for row, label in given.items():
            first = first_rows.setdefault(self.answers.pile.original[row], row)
            if given[first] != label:
                items = self.answers.items
                raise InputError(
                    f"'{items[row].name}' is a copy of '{items[first].name}', which has the other "
                    "answer. Change one"
                )


def shown_text(item: Item) -> str | None:
    if item.modality != "text":
        return None
    return text_of(item) or None
