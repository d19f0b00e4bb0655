"""One mask for all classes, with its rule and its size chosen by held-out answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from clipsel.errors import InputError
from clipsel.fit.calibration import ERROR_TOLERANCE, inverse_temperature, rival_margins
from clipsel.fit.class_moments import ClassMoments
from clipsel.fit.class_rules import RULES, TrainingSet
from clipsel.fit.examples import Examples
from clipsel.fit.folds import Folds
from clipsel.fit.ranking import completed, mean_scores, rank, sizes_at_threshold
from clipsel.fit.selector import CANDIDATE_SIZES, Choice
from clipsel.fit.shared_order import conditional_order
from clipsel.fit.threads import side_by_side
from clipsel.predict.intervals import balanced_weights
from clipsel.predict.rules import class_scores
from clipsel.selection import SharedSelection
from clipsel.settings import Settings

_LEAST_FOLDS, _MOST_FOLDS = 4, 10
_MOST_CLASS_FITS = 10_000  # classes x folds
_LONGER_SIZES = (256, 512)
_LONGEST_ORDER = 1024
_WIDEST_REGRESSION = 1024  # its whitening matrix is part of the mask
_SOFTNESS = 0.15  # of the line between right and wrong, in units of the margins' spread
_CACHED_VALUES = 2**26


class Candidate(NamedTuple):
    rule: str
    size: int | None  # None: as many as reach the threshold
    variant: int = 0


@dataclass(frozen=True, eq=False)
class _Split:
    training: Tensor  # [N] bool


class Shared:
    def __init__(
        self,
        examples: Examples,
        settings: Settings,
        rules: Sequence[str],
        folds: Folds | None = None,
    ) -> None:
        self._examples, self._settings = examples, settings
        width, k = examples.width, settings.k
        self._sizes = _candidate_sizes(width, settings)
        if k != "auto" and _LONGEST_ORDER < k < width and settings.conditional:
            raise InputError(f"--k {k} would take too long: give at most 1024, or --select top")
        self._rules = [r for r in rules if r != "regression" or width <= _WIDEST_REGRESSION]
        room = max(1, _CACHED_VALUES // (width * (width + 4 * len(examples.classes))))
        self._folds_at_once = min(room, _CACHED_VALUES // (4 * examples.rows.numel()))
        if folds is None:
            folds = Folds.deal(examples, _fold_count(examples, room), settings.seed)
            room = max(room, folds.count + 1)
        self.repeats = [folds]
        self._splits = self._splits_of(folds)

        self._moments = lru_cache(room)(self._moments_of)
        self._fitted = lru_cache(room)(self._fit)
        self._order = cache(self._order_of)
        self._margins = cache(self._held_out_margins)

    def choose(self) -> Choice:
        return self.choose_from(torch.ones(len(self._examples.rows), dtype=torch.bool))

    def choose_in_folds(self, folds: Folds) -> Iterator[Choice]:
        return map(
            self._choose, self._splits if folds is self.repeats[0] else self._splits_of(folds)
        )

    def choose_from(self, training: Tensor) -> Choice:
        return self._choose(_Split(training))

    def held_out_correct(self, training: Tensor) -> Tensor:
        """Whether each row was answered rightly, by the rule that does best on `training`."""
        return self._margins_of(self._best_rule(training))[:, 0] > 0

    def _choose(self, split: _Split) -> Choice:
        best = chosen = self._best_rule(split.training)
        peak, shorter = self._accuracy(best, split.training), None
        for size in self._sizes[1:]:
            accuracy = self._accuracy(best._replace(size=size), split.training)
            if accuracy < peak - ERROR_TOLERANCE:
                shorter = size or 0, peak - accuracy
                break
            chosen, peak = best._replace(size=size), max(peak, accuracy)
        selection = unmasked = self._calibrated(split, chosen)
        if chosen.size != self._examples.width:
            unmasked = self._calibrated(split, best._replace(size=self._examples.width))
        return Choice([selection], [unmasked], self._moments(split).means, shorter)

    def _best_rule(self, training: Tensor) -> Candidate:
        size = self._sizes[0]
        candidates = [
            Candidate(rule, size, variant)
            for rule in self._rules
            for variant in range(len(self._margins(rule, size)))
        ]
        return max(candidates, key=lambda each: self._accuracy(each, training))

    def _accuracy(self, candidate: Candidate, training: Tensor) -> float:
        """Balanced. A near miss counts in part, which takes noise out of the comparison."""
        margins = self._margins_of(candidate)[training, 0]
        softness = _SOFTNESS * margins.std().clamp_min(1e-12)
        return float(self._weights(training) @ torch.special.ndtr(margins / softness).double())

    def _calibrated(self, split: _Split, candidate: Candidate) -> SharedSelection:
        rule, size, variant = candidate
        if size == self._examples.width and split.training.all():
            # A saved mask lists its dimensions best first, even if it keeps them all.
            order = completed(self._order(split, rule), self._scores(split))
            variants = self._fit_on(split, rule, order)
        else:
            variants = self._fitted(split, rule, size)
        margins = self._margins_of(candidate)[split.training]
        weights, classes = self._weights(split.training), len(self._examples.classes)
        return variants[variant].scaled(inverse_temperature(margins, weights, classes))

    def _margins_of(self, candidate: Candidate) -> Tensor:
        return self._margins(candidate.rule, candidate.size)[candidate.variant]

    def _held_out_margins(self, rule: str, size: int | None) -> Tensor:
        """For each variant, each row's margins against its rivals: [V, N, R]."""
        of_fold = partial(self._fold_margins, rule=rule, size=size)
        parts = side_by_side(of_fold, self._splits, self._folds_at_once)
        places = torch.cat([(~split.training).nonzero()[:, 0] for split in self._splits])
        return torch.cat(parts, 1)[:, places.argsort()]

    def _fold_margins(self, split: _Split, rule: str, size: int | None) -> Tensor:
        rows, labels = self._examples.rows[~split.training], self._examples.labels[~split.training]
        scores = [class_scores(each, rows.numpy()) for each in self._fitted(split, rule, size)]
        return torch.stack([rival_margins(torch.from_numpy(each), labels) for each in scores])

    def _fit(self, split: _Split, rule: str, size: int | None) -> list[SharedSelection]:
        if size == self._examples.width:
            return self._fit_on(split, rule, None)
        if size is None:
            threshold, final = self._settings.threshold or 0, bool(split.training.all())
            size = int(sizes_at_threshold(self._scores(split), threshold, final=final))
        return self._fit_on(split, rule, self._order(split, rule)[:size])

    def _fit_on(self, split: _Split, rule: str, kept: Tensor | None) -> list[SharedSelection]:
        examples, moments = self._examples, self._moments(split)
        rows, words = examples.rows[split.training], examples.words
        if kept is not None:
            rows, moments = rows.index_select(1, kept), moments.cut(kept)
            words = None if words is None else words[:, kept]
        fields = {
            "modality": examples.modality,
            "classes": tuple(examples.classes),
            "dimensions": list(range(examples.width)) if kept is None else kept.tolist(),
        }
        return RULES[rule](
            TrainingSet(rows, examples.labels[split.training], moments, words, fields)
        )

    def _order_of(self, split: _Split, rule: str) -> Tensor:
        # Plain RDD sees a difference in spread, which the conditional form pools away.
        if rule == "spread" or not self._settings.conditional:
            return rank(self._scores(split))
        width = self._examples.width
        length = max((size for size in self._sizes if size and size < width), default=128)
        return conditional_order(self._moments(split), min(length, width))

    def _scores(self, split: _Split) -> Tensor:
        rows, labels = self._examples.rows[split.training], self._examples.labels[split.training]
        return mean_scores(self._settings.metric, self._moments(split), rows, labels)

    def _moments_of(self, split: _Split) -> ClassMoments:
        return self._examples.moments_of(split.training)

    def _weights(self, training: Tensor) -> Tensor:
        return torch.from_numpy(balanced_weights(self._examples.labels[training].numpy()))

    @staticmethod
    def _splits_of(folds: Folds) -> list[_Split]:
        return [_Split(~held_out) for held_out in folds.held_out]


def _candidate_sizes(width: int, settings: Settings) -> list[int | None]:
    """The largest first. None stands for as many as reach the threshold."""
    if settings.k != "auto":
        return [settings.k]
    if settings.threshold is not None:
        return [None]
    shorter = [size for size in CANDIDATE_SIZES + _LONGER_SIZES if size < width]
    return [width, *reversed(shorter)]


def _fold_count(examples: Examples, room: int) -> int:
    """Each size goes through the folds again, so wide vectors get only as many as stay cached."""
    affordable = max(_LEAST_FOLDS, min(room, _MOST_CLASS_FITS // len(examples.classes)))
    return min(_MOST_FOLDS, affordable, int(examples.group_counts.median()))
