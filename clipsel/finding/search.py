"""Ranks a pile, and learns from yes-or-no answers how far down the wanted items reach."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clipsel.finding.answers import Origin
from clipsel.finding.curves import UNLIKELY, Curves, Sample, crowds_the_top, fit_curves
from clipsel.finding.pile import Floats, Pile, spread
from clipsel.finding.regression import kernel, logistic_fit
from clipsel.items import Flags, Indices
from clipsel.pile_results import Stage
from clipsel.predict.label_next import doubtful_and_varied
from clipsel.results import Estimate

PAGE = 20  # questions at a time, and matches before there is a cut: they fill one screen

_BASE_LOG_ODDS = -5.0  # of an item that is like none of the known ones: the thing is rare
_MOST_EXAMPLES = 200  # in a fit, whose time is the cube of its rows
_MOST_ANSWERS = 600  # for the same reason
_GUESSES = 100  # unanswered items that teach, on each side of the cut; each slows the fit
_LEAST_RANKED_AGAIN = 1000  # of the best items; the others keep their first order, to save time
_LIKELY = 1 - UNLIKELY
_LIKELY_WEIGHT = 0.2  # against an answer's, so that guesses cannot outvote the person
_CANDIDATES = 300  # doubtful items to choose questions from; the time is their square

LEAST_ANSWERS = 10  # for a cut: with fewer, it would mostly be the prior's
_LEAST_WANTED = 5  # known items for a count: fewer do not show how much the wanted ones vary
_LEAST_NOES = 30  # for an absence: more than a page, as the first may follow misleading words
_SETTLED_PAGES = 3  # that are looked ahead: about as many as a search takes in all
_SETTLED_SHARE = 0.05  # of the matches; or one item, if that is more
_QUANTILES = (0.01, 0.5, 0.99)  # wider than the 90% that is promised, as the curves are a model
_DRAWS = 2000  # for an interval: 20 of them lie beyond each end


class Said(NamedTuple):
    is_wanted: bool
    origin: Origin


class _Lesson(NamedTuple):
    """The rows of a fit."""

    rows: Indices
    targets: Floats  # 1 for wanted, and 0 for not
    weights: Floats


class _Ranking(NamedTuple):
    scores: Floats  # [rows]: log-odds
    order: Indices  # the distinct rows, best first
    ranks: Indices  # [rows]: the places in that order
    curves: Curves
    chances: Floats  # [rows]: by rank alone, whatever a row's own answer is
    bearing: list[int]  # the answered rows on which the curves rest


@dataclass(frozen=True)
class Search:
    """What words, examples and answers say about each item of a pile."""

    pile: Pile
    answers: Mapping[int, Said]  # by each item's first exact copy
    known: Floats  # [rows]: 1 for a yes or an example, 0 for a no, or else NaN
    is_new: Flags  # [rows]: no near-copy of a known row
    ranking: _Ranking

    @cached_property
    def checked(self) -> Flags:  # [items]
        return ~np.isnan(self._of_items(self.known))

    @cached_property
    def scores(self) -> Floats:  # [items]
        return self._of_items(self.pile.standardised(self.ranking.scores))

    @cached_property
    def probabilities(self) -> Floats:  # [items]
        return self._of_items(np.where(np.isnan(self.known), self.ranking.chances, self.known))

    @cached_property
    def best_first(self) -> Indices:
        """The known wanted items, then the others by score. An item with a no is left out."""
        known = self._of_items(self.known)
        order = np.lexsort([-self.scores, known != 1])
        return np.asarray(order[known[order] != 0])

    @property
    def stage(self) -> Stage:
        said = [self.answers[row].is_wanted for row in self.ranking.bearing]
        is_complete = self.checked.all()
        least = LEAST_ANSWERS if any(said) else _LEAST_NOES
        if not is_complete and (len(said) < least or all(said)):
            return "ranked"
        if not self.probabilities[self.checked].any():
            return "absent"
        return "settled" if is_complete or self._is_settled() else "cut"

    def above_cut(self, min_precision: float | None) -> Indices:
        """Return the items that are more likely wanted than not, or the most at this precision."""
        chances = self.probabilities[self.best_first]
        if min_precision is None:
            return self.best_first[chances >= 0.5]
        precisions = chances.cumsum() / np.arange(1, len(chances) + 1)
        return np.asarray(self.best_first[precisions >= min_precision])

    def count(self) -> Estimate | None:
        """Estimate how many items are wanted, once enough are known to show what they are like."""
        if np.nansum(self.known) < _LEAST_WANTED and not self.checked.all():
            return None
        wanted = self._wanted_among(np.arange(self.pile.size))
        low, middle, high = (round(each) for each in np.quantile(wanted, _QUANTILES))
        return Estimate(middle, (low, high))

    def precision(self, items: Indices) -> Estimate:
        mean = float(self.probabilities[items].mean())
        fewest, _, most = np.quantile(self._wanted_among(items), _QUANTILES).round().tolist()
        low = min(fewest / len(items), mean)
        high = max(most / len(items), mean)
        return Estimate(round(mean, 4), (round(low, 4), round(high, 4)))

    def f1(self, is_named: Flags) -> Estimate:
        """Estimate the F1 of a rule that names these items [items] as wanted."""
        right = self._wanted_among(np.flatnonzero(is_named))
        missed = self._wanted_among(np.flatnonzero(~is_named))
        errors = is_named.sum() - right + missed
        # These items are only a sample, too, of those that the rule will meet.
        overlaps = np.random.default_rng(0).beta(right + 0.5, errors.clip(min=0) + 0.5)
        draws = 2 * overlaps / (1 + overlaps)
        low, middle, high = np.quantile(draws, _QUANTILES).round(4).tolist()
        return Estimate(middle, (low, high))

    def chance_by_rank(self, item: int) -> float:
        """Say how likely an item is wanted, by all but its own answer."""
        return float(self.ranking.chances[self.pile.original[item]])

    def questions(self, count: int, asked: Collection[int] = ()) -> list[int]:
        """Choose items to ask about: no copy of an example, an answered or an `asked` item."""
        is_new = self.is_new
        if asked:
            is_new = is_new & ~self.pile.near_copies(np.array(list(asked)))
        order = self.ranking.order
        rows = order[is_new[order]]
        chances = self.ranking.chances[rows]
        doubts = 4 * chances * (1 - chances)
        # Until an answer is yes, the best matches show whether the thing is there at all.
        if len(self.pile.examples) and not self.answers:
            doubts[: 1 + count // (PAGE + 1)] = 10
        elif not any(said.is_wanted for said in self.answers.values()):
            doubts = 1 / (1 + np.arange(len(rows)) / count) ** 2
        candidates = np.argsort(-doubts, kind="stable")[: _CANDIDATES + 2 * count]
        directions = self.pile.directions(rows[candidates])
        picks = doubtful_and_varied(directions, doubts[candidates], count)
        return [int(rows[candidates[place]]) for place, _ in picks]

    def _is_settled(self) -> bool:
        """Tell whether the next pages are expected to correct only a small part of the result.

        The curves cannot foresee wanted items of a new kind, so the questions must also have run
        dry: two pages of noes rank below the last yes.
        """
        rows = np.array(self.ranking.bearing, np.intp)
        ranks = self.ranking.ranks[rows]
        last_yes = ranks[self.known[rows] == 1].max(initial=0)
        if (ranks > last_yes).sum() < 2 * PAGE:
            return False
        chances = self.ranking.chances[np.isnan(self.known)]
        doubts = np.minimum(chances, 1 - chances)
        corrections = np.sort(doubts)[-_SETTLED_PAGES * PAGE :].sum()
        return bool(corrections < max(1, _SETTLED_SHARE * len(self.above_cut(None))))

    def _of_items(self, values: Floats) -> Floats:
        """Give each item of the pile the value of its first exact copy."""
        return values[self.pile.original[: self.pile.size]]

    def _wanted_among(self, items: Indices) -> Floats:
        """Draw how many of these items are wanted. Each call draws the same curves."""
        checked = items[self.checked[items]]
        unchecked = items[~self.checked[items]]
        rows, copies = np.unique(self.pile.original[unchecked], return_counts=True)
        curves = self.ranking.curves
        bands = curves.bands_of(self.ranking.ranks[rows])
        band_count = curves.chances.shape[1]
        sizes = np.bincount(bands, weights=copies, minlength=band_count)

        # Copies are right or wrong together. The known items show how many near ones an item has.
        known_count = max(1, np.isfinite(self.known).sum())
        near_copies = max(1, (~self.is_new).sum() / known_count)
        together = np.maximum(copies, near_copies)
        squares = np.bincount(bands, weights=copies * together, minlength=band_count)
        independent = np.ceil(sizes**2 / squares.clip(min=1))  # [bands]

        random = np.random.default_rng(0)
        drawn = random.binomial(independent.astype(int), curves.draw(_DRAWS, random))
        wanted = drawn @ (sizes / independent.clip(min=1)) + self.probabilities[checked].sum()
        return np.asarray(wanted)


def search(pile: Pile, words: Floats | float, answers: Mapping[int, Said]) -> Search:
    """Rank a pile by its examples, the log-odds that words add, and answers by row."""
    answers = {int(pile.original[row]): answers[row] for row in sorted(answers)}
    prior = np.full(len(pile.original), _BASE_LOG_ODDS) + words
    known = np.full(len(pile.original), np.nan)
    known[pile.examples] = 1
    known[list(answers)] = [said.is_wanted for said in answers.values()]
    is_new = ~pile.near_copies(np.flatnonzero(~np.isnan(known)))

    examples = spread(pile.examples, _MOST_EXAMPLES)
    rows = np.union1d(examples, _answers_to_fit(answers))
    lesson = _Lesson(rows, known[rows], np.ones(len(rows)))
    first = _ranked(pile, _scored(pile, prior, prior, lesson), answers, examples)

    new = first.order[is_new[first.order]]
    possible = int((first.chances[new] >= UNLIKELY).sum())
    lesson = _with_guesses(lesson, new, first.chances[new])
    best = np.sort(first.order[: max(_LEAST_RANKED_AGAIN, 5 * possible)])
    # A list is judged by where it ranks, so its rows must stay on the scale of their neighbours.
    listed = [row for row, said in answers.items() if said.origin == "listed"]
    unmoved = np.setdiff1d(np.array(listed, np.intp), best)
    scores = _scored(pile, prior, first.scores, lesson, among=best, unmoved=unmoved)
    return Search(pile, answers, known, is_new, _ranked(pile, scores, answers, examples))


def _answers_to_fit(answers: Mapping[int, Said]) -> Indices:
    """Of too many answers, keep as many of the rarer kind as of the other, or all of them."""
    rows = np.array(list(answers), np.intp)
    is_yes = np.array([said.is_wanted for said in answers.values()], bool)
    rarer, commoner = sorted([rows[is_yes], rows[~is_yes]], key=len)
    rarer = spread(rarer, _MOST_ANSWERS // 2)
    return np.concatenate([rarer, spread(commoner, _MOST_ANSWERS - len(rarer))])


def _with_guesses(lesson: _Lesson, new: Indices, chances: Floats) -> _Lesson:
    """The pile teaches too: what is probably wanted, and what comes close but probably is not."""
    likely = spread(new[chances > _LIKELY], _GUESSES)
    far = new[chances < UNLIKELY]
    close = far[: 3 * max(_GUESSES, len(new) - len(far))]
    unlikely = spread(close, _GUESSES)
    likely_weights = np.full(len(likely), _LIKELY_WEIGHT)
    return _Lesson(
        rows=np.concatenate([lesson.rows, likely, unlikely]),
        targets=np.concatenate([lesson.targets, np.ones(len(likely)), np.zeros(len(unlikely))]),
        weights=np.concatenate([lesson.weights, likely_weights, np.ones(len(unlikely))]),
    )


def _scored(
    pile: Pile,
    prior: Floats,
    earlier: Floats,
    lesson: _Lesson,
    among: Indices | None = None,
    unmoved: Indices | tuple[()] = (),
) -> Floats:
    """Score all rows anew, or only those `among`. The others' `earlier` scores shift along.

    The lesson's rows get their left-out scores, so that no answer vouches for its own rank, but
    for those that are `unmoved`.
    """
    if not len(lesson.rows):
        return earlier.copy()
    directions = pile.directions(lesson.rows)
    likeness = kernel(directions @ directions.T)
    factors, left_out = logistic_fit(likeness, prior[lesson.rows], lesson.targets, lesson.weights)
    gains = [kernel(cosines) @ factors for cosines in pile.cosines(directions, among)]
    part = slice(None) if among is None else among
    fresh = prior[part] + np.concatenate(gains)
    scores: Floats = earlier + np.mean(fresh - earlier[part])
    scores[part] = fresh
    is_moved = ~np.isin(lesson.rows, unmoved)
    scores[lesson.rows[is_moved]] = left_out[is_moved]
    return scores


def _ranked(pile: Pile, scores: Floats, answers: Mapping[int, Said], examples: Indices) -> _Ranking:
    """Order the pile by its scores, and turn the ranks into probabilities."""
    order = pile.distinct[np.argsort(-scores[pile.distinct], kind="stable")]
    ranks = np.zeros(len(scores), np.intp)
    ranks[order] = np.arange(len(order))

    def sample_of(rows: list[int]) -> Sample:
        return Sample(ranks[rows], np.array([answers[row].is_wanted for row in rows], bool))

    def chosen(*origins: Origin) -> list[int]:
        return [row for row, said in answers.items() if said.origin in origins]

    asked = chosen("asked")
    listed = chosen("keyed", "listed")
    if not _looks_random(sample_of(listed), len(order)):
        # Questions without a mark show by their noes, which come close to the wanted items.
        keyed_noes = [row for row in chosen("keyed") if not answers[row].is_wanted]
        if crowds_the_top(ranks[keyed_noes], len(order)):
            asked = chosen("asked", "keyed")
        # It was not the ranking that found the others, so they show what it misses, as examples do.
        yeses = [row for row in set(listed) - set(asked) if answers[row].is_wanted]
        examples = np.union1d(examples, np.array(yeses, np.intp))
        listed = []
    example_ranks = np.searchsorted(-scores[order], -scores[examples])
    curves = fit_curves(len(order), sample_of(asked), sample_of(listed), example_ranks)
    return _Ranking(scores, order, ranks, curves, curves.mean_at(ranks), asked + listed)


def _looks_random(listed: Sample, size: int) -> bool:
    """Tell whether a list has enough yeses, and may have been drawn blindly from the whole pile."""
    return listed.is_yes.sum() >= _LEAST_WANTED and not crowds_the_top(listed.ranks, size)
