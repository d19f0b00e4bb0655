"""Ranks a pile, and learns from yes-or-no answers how far down the wanted items reach."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clipsel.items import Flags, Indices, Vectors, content_keys
from clipsel.pile_results import Stage
from clipsel.predict.label_next import COPY_COSINE, doubtful_and_varied
from clipsel.results import Estimate

Floats: TypeAlias = NDArray[np.floating]

PAGE = 20  # questions at a time, and matches before there is a cut

_BLOCK_ROWS, _BAND_COLUMNS = 2048, 128
_COVARIANCE_ROWS = 20_000
_SHRINKAGE = 0.75  # of the pile's covariance, toward a multiple of the identity
_WORD_TEMPERATURE = 50.0
_SYNONYM_COSINE = 0.9  # a background text that is this near to the words is no rival to them

_BASE_LOG_ODDS = -5.0  # of an item that is like none of the known ones
_MOST_EXAMPLES, _MOST_ANSWERS = 200, 600  # in a fit, whose time is the cube of its rows
_GUESSES = 100  # unanswered items that teach, on each side of the cut
_LEAST_RANKED_AGAIN = 1000  # of the best items; the others keep their first order
_LIKELY, _UNLIKELY = 0.85, 0.15
_LIKELY_WEIGHT = 0.2  # against an answer's

_SLOPES = np.geomspace(0.9, 10, 7)
_MISSED_SHARES = (0.01, 0.04, 0.12, 0.3, 0.55, 0.8)
_WRONG_ANSWERS = 0.03
_LEAST_ANSWERS, _LEAST_WANTED, _LEAST_NOES = 10, 5, 30  # for a cut, a count and an absence


class Pile:
    """Unit rows in a file, so that memory does not follow their number. Examples come last."""

    def __init__(self, file: IO[bytes], size: int, examples: Vectors) -> None:
        file.write(examples.tobytes())
        file.flush()
        self.size, self._file, self._shape = size, file, (size + len(examples), examples.shape[1])
        keys = np.concatenate([content_keys(block) for _, block in self._blocks()])
        _, first, key_numbers = np.unique(keys, return_index=True, return_inverse=True)
        self.original: Indices = first[key_numbers]  # each row's first exact copy
        self.distinct = np.sort(first[first < size])

        sample = self.take(spread(self.distinct, _COVARIANCE_ROWS))
        self._mean = sample.mean(0)
        sample -= self._mean
        covariance = sample.T @ sample / len(sample)
        target = np.eye(len(covariance)) * (covariance.diagonal().mean() or 1)
        root = np.linalg.cholesky((1 - _SHRINKAGE) * covariance + _SHRINKAGE * target)
        self._whitening = np.linalg.inv(root).T.astype(np.float32)
        squares = np.concatenate([self._squared_lengths(block) for _, block in self._blocks()])
        self._lengths = np.sqrt(squares).clip(min=1e-6)[:, None]

    def take(self, rows: Sequence[int] | Indices) -> Vectors:
        return np.concatenate([block for _, block in self._blocks(np.asarray(rows, np.intp))])

    def directions(self, rows: Indices) -> Vectors:
        """Return these rows centred, whitened and scaled to unit length."""
        return np.asarray((self.take(rows) - self._mean) @ self._whitening / self._lengths[rows])

    def cosines(self, directions: Vectors, rows: Indices | None = None) -> Iterator[Vectors]:
        """Yield the cosines [rows, directions] of whitened rows, a block at a time."""
        axes = self._whitening @ directions.T
        for own, block in self._blocks(rows):
            yield (block @ axes - self._mean @ axes) / self._lengths[own]

    def near_copies(self, rows: Indices) -> Flags:
        """Flag these rows, and all that are almost the same as one of them."""
        blocks = self.cosines(self.directions(rows))
        near = np.concatenate([(block > COPY_COSINE).any(1) for block in blocks])
        near[self.original[rows]] = True
        return near

    def word_log_odds(self, word: Vectors, background: Vectors | None) -> Floats:
        """Return what a text's vector [D] adds to each row. Pictures need `background` [B, D]."""
        word = word / np.linalg.norm(word)
        # Texts lie apart from pictures, so among pictures a text is centred on other texts.
        centre = self._mean if background is None else background.mean(0)
        blocks = self.cosines(((word - centre) @ self._whitening)[None])
        scores = self.standardised(np.concatenate(list(blocks))[:, 0])
        if background is not None:
            rivals = background[background @ word < _SYNONYM_COSINE]
            gaps = _WORD_TEMPERATURE * (rivals - word).T  # [D, B]
            odds_against = [np.exp(block @ gaps).sum(1) + 1e-30 for _, block in self._blocks()]
            scores -= 2 * self.standardised(np.log(np.concatenate(odds_against)))
        return scores / 3

    def standardised(self, scores: Floats) -> Floats:
        own = scores[self.distinct].astype(float)
        return np.asarray((scores - own.mean()) / (own.std() or 1))

    def _squared_lengths(self, rows: Vectors) -> Vectors:
        """The whitening is triangular, so a band of its columns needs only the leading rows."""
        centred, squares = rows - self._mean, np.zeros(len(rows), np.float32)
        for start in range(0, rows.shape[1], _BAND_COLUMNS):
            end = start + _BAND_COLUMNS
            band = centred[:, :end] @ self._whitening[:end, start:end]
            squares += np.vecdot(band, band)
        return squares

    def _blocks(self, rows: Indices | None = None) -> Iterator[tuple[Indices | slice, Vectors]]:
        """Yield some or all rows in blocks. Each is mapped anew, which lets go of the last one."""
        for start in range(0, self._shape[0] if rows is None else len(rows) or 1, _BLOCK_ROWS):
            span = slice(start, start + _BLOCK_ROWS)
            own = span if rows is None else rows[span]
            yield own, np.asarray(np.memmap(self._file, np.float32, "r", shape=self._shape)[own])


class Search:
    """What words, examples and answers {row: is wanted} say about each item of a pile."""

    def __init__(self, pile: Pile, words: Floats | float, answers: Mapping[int, bool]) -> None:
        self._pile, self._prior = pile, np.full(len(pile.original), _BASE_LOG_ODDS) + words
        self._answers = {int(pile.original[row]): wanted for row, wanted in answers.items()}
        self._known = np.full(len(pile.original), np.nan)
        self._known[pile.original[pile.size :]] = 1
        self._known[list(self._answers)] = list(self._answers.values())
        self._examples = spread(np.unique(pile.original[pile.size :]), _MOST_EXAMPLES)
        fitted = np.union1d(self._examples, np.array(list(self._answers)[-_MOST_ANSWERS:], np.intp))
        self._scores = self._prior.copy()
        self._rank(fitted, self._known[fitted], np.ones(len(fitted)))

        # The pile teaches too: what is probably wanted, and what comes close but probably is not.
        self._is_new = ~pile.near_copies(np.flatnonzero(~np.isnan(self._known)))
        new = self._order[self._is_new[self._order]]
        likely = spread(new[self._chances[new] > _LIKELY], _GUESSES)
        far = new[self._chances[new] < _UNLIKELY]
        unlikely = spread(far[: 3 * max(_GUESSES, len(new) - len(far))], _GUESSES)
        targets = np.concatenate([self._known[fitted], [1] * len(likely), [0] * len(unlikely)])
        weights = np.repeat([1, _LIKELY_WEIGHT, 1], [len(fitted), len(likely), len(unlikely)])
        best = np.sort(self._order[: max(_LEAST_RANKED_AGAIN, 5 * (len(new) - len(far)))])
        self._rank(np.concatenate([fitted, likely, unlikely]), targets, weights, best)

        originals = pile.original[: pile.size]
        known = self._known[originals]
        self.checked = ~np.isnan(known)
        self.scores = pile.standardised(self._scores)[originals]
        self.probabilities = np.where(self.checked, known, self._chances[originals])
        order = np.lexsort([-self.scores, known != 1])
        self.best_first = order[known[order] != 0]  # an item whose answer is no is never a match

    @property
    def stage(self) -> Stage:
        answers, complete = self._answers.values(), self.checked.all()
        least = _LEAST_ANSWERS if any(answers) else _LEAST_NOES
        if not complete and (len(answers) < least or all(answers)):
            return "ranked"
        if not self.probabilities[self.checked].any():
            return "absent"
        # Settled: on the next page, fewer than two answers are expected to differ from the cut.
        doubts = np.minimum(self._chances, 1 - self._chances)[np.isnan(self._known)]
        return "settled" if complete or np.sort(doubts)[-PAGE:].sum() < 2 else "cut"

    def above_cut(self, min_precision: float | None) -> Indices:
        """Return the items that are more likely wanted than not, or the most at this precision."""
        chances = self.probabilities[self.best_first]
        precisions = chances.cumsum() / np.arange(1, len(chances) + 1)
        kept = chances >= 0.5 if min_precision is None else precisions >= min_precision
        return np.asarray(self.best_first[kept])

    def count(self) -> Estimate | None:
        """Estimate how many items are wanted, once enough are known to show what they are like."""
        if np.nansum(self._known) < _LEAST_WANTED and not self.checked.all():
            return None
        low, middle, high = self._wanted_among(np.arange(self._pile.size))
        return Estimate(middle, (low, high))

    def precision(self, items: Indices) -> Estimate:
        mean = float(self.probabilities[items].mean())
        low, _, high = (each / len(items) for each in self._wanted_among(items))
        return Estimate(round(mean, 4), (round(min(low, mean), 4), round(max(high, mean), 4)))

    def questions(self, count: int, asked: Collection[int] = ()) -> list[int]:
        """Choose items to ask about: no copy of an example, an answered or an `asked` item."""
        is_new = self._is_new
        if asked:
            is_new = is_new & ~self._pile.near_copies(np.array(list(asked)))
        rows = self._order[is_new[self._order]]
        doubts = 4 * self._chances[rows] * (1 - self._chances[rows])
        # Until an answer is yes, the best matches show whether the thing is there at all.
        if not any(self._answers.values()):
            if len(self._examples) and not self._answers:
                doubts[: 1 + count // (PAGE + 1)] = 10
            else:
                doubts = 1 / (1 + np.arange(len(rows)) / count) ** 2
        closest = np.argsort(-doubts, kind="stable")[: 300 + 2 * count]
        picks = doubtful_and_varied(self._pile.directions(rows[closest]), doubts[closest], count)
        return [int(rows[closest[place]]) for place, _ in picks]

    def _rank(
        self, rows: Indices, targets: Floats, weights: Floats, among: Indices | None = None
    ) -> None:
        """Score the pile or a part of it from these rows, and turn its ranks into probabilities."""
        pile, scores, part = self._pile, self._scores, slice(None) if among is None else among
        if len(rows):
            directions = pile.directions(rows)
            kernel = _kernel(directions @ directions.T)
            factors, left_out = _logistic_fit(kernel, self._prior[rows], targets, weights)
            gains = [_kernel(each) @ factors for each in pile.cosines(directions, among)]
            fresh = self._prior[part] + np.concatenate(gains)
            scores += np.mean(fresh - scores[part])  # the others move along
            scores[part] = fresh
            scores[rows] = left_out  # so that no answer vouches for its own rank
        self._order = pile.distinct[np.argsort(-scores[pile.distinct], kind="stable")]
        example_ranks = np.searchsorted(-scores[self._order], -scores[self._examples])
        ranks = np.zeros(len(scores), np.intp)
        ranks[self._order] = np.arange(len(self._order))

        edges = np.unique(np.geomspace(1, len(self._order) + 1, 200).round()) - 1
        self._bands = np.searchsorted(edges, ranks, "right") - 1  # of neighbouring ranks
        answered = self._bands[list(self._answers)]
        yes = np.bincount(answered, list(self._answers.values()), len(edges) - 1)
        no = np.bincount(answered, minlength=len(edges) - 1) - yes
        self._curves, self._weights = _curves(edges, yes, no, example_ranks)
        middles = (edges[1:] + edges[:-1] - 1) / 2
        self._chances = np.interp(ranks, middles, self._weights @ self._curves)

    def _wanted_among(self, items: Indices) -> list[int]:
        """Return the 1%, 50% and 99% points of how many of these items are wanted."""
        checked, unchecked = items[self.checked[items]], items[~self.checked[items]]
        rows, copies = np.unique(self._pile.original[unchecked], return_counts=True)
        bands, band_count = self._bands[rows], self._curves.shape[1]
        sizes = np.bincount(bands, copies, band_count)
        # Copies are right or wrong together. The known items show how many near ones an item has.
        alike = max(1, (~self._is_new).sum() / max(1, np.isfinite(self._known).sum()))
        squares = np.bincount(bands, copies * np.maximum(copies, alike), band_count)
        independent = np.ceil(sizes**2 / squares.clip(min=1))
        random = np.random.default_rng(0)
        curves = self._curves[random.choice(len(self._weights), 2000, p=self._weights)]
        wanted = random.binomial(independent.astype(int), curves) @ (sizes / independent.clip(1))
        wanted += self.probabilities[checked].sum()
        return [round(each) for each in np.quantile(wanted, [0.01, 0.5, 0.99])]


def spread(rows: Indices, most: int) -> Indices:
    """Return at most this many of the rows, evenly spaced."""
    return rows.take(np.linspace(0, len(rows) - 1, min(most, len(rows)), dtype=np.intp))


def _kernel(cosines: Vectors) -> Vectors:
    """Weigh likeness. The square lets a close neighbour count for more than in a linear rule."""
    return np.asarray(cosines * (30 + 60 * np.abs(cosines)))


def _sigmoid(log_odds: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def _logistic_fit(
    kernel: Vectors, prior: Floats, targets: Floats, weights: Floats
) -> tuple[Vectors, Floats]:
    """Fit kernel logistic regression by Newton's method.

    Returns each row's factor, and the log-odds that it would get if it were left out of the fit.
    """
    log_odds: Floats = np.zeros(len(targets))
    for _ in range(30):
        chances = _sigmoid(log_odds)
        curvature = (weights * chances * (1 - chances)).clip(min=1e-6)
        response = log_odds + weights * (targets - chances) / curvature
        system = kernel + np.diag(1 / curvature)
        factors = np.linalg.solve(system, response - prior)
        before, log_odds = log_odds, prior + kernel @ factors
        if np.abs(log_odds - before).max() < 0.01:
            break
    return factors.astype(np.float32), response - factors / np.linalg.inv(system).diagonal()


def _curves(
    edges: Floats, yes: Indices, no: Indices, example_ranks: Indices
) -> tuple[Floats, Floats]:
    """Return S-curves [curves, bands] of probability by rank, and how likely each one is.

    A curve has a rank at which it passes one half, a slope, and a floor for the share of the
    wanted items that the ranking misses. `yes` and `no` count the answers between the `edges`.
    """
    size, log_ranks = edges[-1], np.log((edges[1:] + edges[:-1]) / 2)
    grid = np.meshgrid(np.geomspace(0.1, 2 * size, 120), _SLOPES, _MISSED_SHARES)
    halfway, slope, missed = (axis.ravel() for axis in grid)  # [curves]
    floor = (missed / (1 - missed) * halfway / size).clip(max=_UNLIKELY / 2)[:, None]
    curves = floor + (1 - floor) * _sigmoid(slope * (np.log(halfway) - log_ranks[:, None])).T
    says_yes = _WRONG_ANSWERS + (1 - 2 * _WRONG_ANSWERS) * curves
    log_weights = np.log(says_yes) @ yes + np.log(1 - says_yes) @ no
    # Before any answer the cut may be anywhere, and is most likely at the root of the pile's size.
    log_weights -= (4 * np.log(halfway) / np.log(size + 1) - 2) ** 2 / 2
    log_weights -= np.log(missed) / 2
    # Examples show how many wanted items lie far down, as it was not the ranking that found them.
    far = 3 * max(halfway[log_weights.argmax()], size**0.5)
    wanted = curves * np.diff(edges)
    far_share = (wanted[:, edges[:-1] > far].sum(1) / wanted.sum(1)).clip(0.001, 0.999)
    log_weights += np.log([1 - far_share, far_share]).T @ np.bincount(example_ranks > far, None, 2)
    weights = np.exp(log_weights - log_weights.max())
    return curves, weights / weights.sum()
