"""Scores rows with a mask: for `compare`, for Python, and inside cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from msgspec.structs import astuple

from clipsel.errors import InputError
from clipsel.items import Flags, Indices, Modality, Vectors, unit_rows
from clipsel.mask import HeldOutAnswers, Mask
from clipsel.predict.novelty import Novelty, Radii, WhitenedCosine
from clipsel.predict.statistics import best_two, log_softmax, log_sum_exp
from clipsel.predict.track_record import TrackRecord
from clipsel.selection import (
    COSINE_TEMPERATURE,
    AnySelection,
    DiscriminantSelection,
    LinearSelection,
)
from clipsel.settings import Rule

_VALUES_AT_ONCE = 2**22  # rows x classes², which keeps each step of the coupling at 16 MB
_TINY = 1e-30  # a row may be zero on all of a mask's dimensions


def kept_as_mask(kept: Sequence[Sequence[int]], width: int) -> Vectors:
    """Turn P lists of dimensions into 0/1 masks [P, D]."""
    keep = np.zeros((len(kept), width), np.float32)
    for row, dimensions in zip(keep, kept, strict=True):
        row[dimensions] = 1
    return keep


def masked_cosines(rows: Vectors, centres: Vectors, keep: Vectors) -> Vectors:
    """Give the cosines [N, P] of rows [N, D] to centres [P, D], under 0/1 masks [P or 1, D]."""
    cut = centres * keep
    centre_lengths = np.linalg.norm(cut, axis=1).clip(min=_TINY**0.5)
    row_lengths = np.sqrt((rows**2 @ keep.T).clip(min=_TINY))
    return np.asarray((rows @ cut.T / centre_lengths / row_lengths).clip(-1, 1))


def track_records(
    example_counts: Sequence[int], held_out: Mapping[str, HeldOutAnswers]
) -> dict[str, TrackRecord]:
    counts = np.array(example_counts, float)
    return {rule: TrackRecord(counts, answers) for rule, answers in held_out.items()}


class Pairs:
    """Numbers the P pairs of C classes, in the order of a mask's selections."""

    def __init__(self, classes: int) -> None:
        self.first, self.second = np.triu_indices(classes, 1)  # [P] each
        # Both [C, C]: which pair two classes form, and 1 or -1 as the row's is its first or second.
        self.index = np.zeros((classes, classes), np.intp)
        self.index[self.first, self.second] = np.arange(len(self.first))
        self.index += self.index.T
        numbers = np.arange(classes, dtype=np.float32)
        self.side = np.sign(numbers - numbers[:, None])

    def couple(self, log_odds: Vectors) -> Vectors:
        """Turn each pair's log-odds [N, P] into class scores [N, C], as Price et al. (1995) do.

        A class's probability is in proportion to 1 / (1 + the odds of each rival against it).
        """
        against = -log_odds[:, self.index] * self.side  # [N, C, C]; the diagonal is the 1
        return -log_sum_exp(against)


@dataclass(frozen=True)
class Predictor:
    """One modality's selections: one for all classes, or one for each pair."""

    classes: Sequence[str]
    centres: Vectors  # [C, D]
    selections: Sequence[AnySelection]
    keep: Vectors  # [1 or P, D]: each selection's dimensions, as 0 and 1
    novelty: Sequence[Novelty] = ()  # an item that fails any of these is unrelated
    example_counts: Sequence[int] | None = None  # None where the rule is not calibrated
    track_records: Mapping[str, TrackRecord] = field(default_factory=dict)  # by rule

    @classmethod
    def of_mask(cls, mask: Mask, modality: Modality) -> Self:
        summary = mask.examples[modality]
        centres = np.array([summary.means[name] for name in mask.classes], np.float32)
        radii = np.array([summary.radii[name] for name in mask.classes], np.float32)
        novelty: list[Novelty] = [Radii(centres, radii)]
        for bound in filter(None, (summary.whitened, summary.centred)):
            novelty.append(WhitenedCosine(centres, *astuple(bound)))
        predictor = cls.of(mask.classes, centres, mask.selections_for(modality), novelty)
        counts = [summary.counts[name] for name in mask.classes]
        records = track_records(counts, summary.held_out)
        return replace(predictor, example_counts=counts, track_records=records)

    @classmethod
    def of(
        cls,
        classes: Sequence[str],
        centres: Vectors,
        selections: Sequence[AnySelection],
        novelty: Sequence[Novelty] = (),
    ) -> Self:
        keep = kept_as_mask([each.dimensions for each in selections], centres.shape[1])
        return cls(classes, centres, selections, keep, novelty)

    @classmethod
    def of_centres(
        cls,
        classes: Sequence[str],
        modality: Modality,
        centres: Vectors,
        novelty: Sequence[Novelty] = (),
    ) -> Self:
        """Answer without a mask: by either rule, with the nearest centre by cosine."""
        selection = DiscriminantSelection(
            modality=modality,
            classes=tuple(classes),
            dimensions=list(range(centres.shape[1])),
            class_weights=COSINE_TEMPERATURE * np.nan_to_num(unit_rows(centres)),
            class_biases=np.zeros(len(classes), np.float32),
        )
        return cls.of(classes, centres, [selection], novelty)

    def track_record(self, rule: Rule) -> TrackRecord:
        if rule in self.track_records:
            return self.track_records[rule]
        if self.example_counts is None:
            return TrackRecord(np.full(len(self.classes), np.inf))
        return TrackRecord(np.array(self.example_counts, float))

    def keeping(self, keep: Vectors) -> Self:
        """Use the cosine rule on other dimensions [1 or P, D]."""
        return replace(self, keep=keep)

    def is_unrelated(self, rows: Vectors) -> Flags:
        unrelated = np.zeros(len(rows), bool)
        for test in self.novelty:
            unrelated |= test.is_unrelated(rows)
        return unrelated

    def log_probabilities(self, rows: Vectors, rule: Rule) -> Vectors:
        """Give each row's log-probabilities [N, C], as if the classes were even."""
        with np.errstate(all="ignore"):
            log_probabilities, _ = self._scores(rows, rule)
        if np.isnan(log_probabilities).any():
            raise InputError("the mask is damaged, as its numbers overflow: make it again")
        return log_probabilities

    def margins(self, rows: Vectors, labels: Indices, rule: Rule) -> tuple[Vectors, Vectors]:
        """Give log-probabilities [N, C], and the log-odds of each label against each class."""
        log_probabilities, log_odds = self._scores(rows, rule)
        if log_odds is None:
            own = np.take_along_axis(log_probabilities, labels[:, None], 1)
            return log_probabilities, own - log_probabilities
        against = np.take_along_axis(log_odds, self.pairs.index[labels], 1)
        return log_probabilities, against * self.pairs.side[labels]

    def cosines(self, rows: Vectors, log_probabilities: Vectors) -> Vectors:
        """Give the cosines [2, N, C] before and after the mask of the two likeliest classes."""
        before = masked_cosines(rows, self.centres, np.ones_like(self.keep[:1]))
        if len(self.keep) == 1:
            return np.stack([before, masked_cosines(rows, self.centres, self.keep)])
        after = np.empty_like(before)
        deciding = self.pairs.index[*best_two(log_probabilities).T]
        for pair in set(deciding.tolist()):
            decided = deciding == pair
            after[decided] = masked_cosines(rows[decided], self.centres, self.keep[pair, None])
        return np.stack([before, after])

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(len(self.classes))

    def _scores(self, rows: Vectors, rule: Rule) -> tuple[Vectors, Vectors | None]:
        """Give log-probabilities [N, C]; and where pairs decide, each pair's log-odds [N, P]."""
        first = self.selections[0]
        log_odds = None
        if rule == "cosine" and len(self.keep) == 1:
            scores = masked_cosines(rows, self.centres, self.keep) * first.cosine_scale
        elif not isinstance(first, LinearSelection):
            scores = first.link(first.outputs(rows))
        else:
            step = max(1, _VALUES_AT_ONCE // len(self.classes) ** 2)
            parts = np.split(rows, range(step, len(rows), step))
            by_part = [self._pair_log_odds(part, rule) for part in parts]
            scores = np.concatenate([self.pairs.couple(part) for part in by_part])
            log_odds = np.concatenate(by_part)
        return log_softmax(scores), log_odds

    def _pair_log_odds(self, rows: Vectors, rule: Rule) -> Vectors:  # [N, P]
        weights, biases, cosine_scales = self._linear_rules
        if rule == "fitted":
            return rows @ weights.T + biases
        to_first = masked_cosines(rows, self.centres[self.pairs.first], self.keep)
        to_second = masked_cosines(rows, self.centres[self.pairs.second], self.keep)
        return (to_first - to_second) * cosine_scales

    @cached_property
    def _linear_rules(self) -> tuple[Vectors, Vectors, Vectors]:
        """Weights [P, D] that are zero outside the mask, biases [P] and cosine scales [P]."""
        weights = np.zeros((len(self.selections), self.centres.shape[1]), np.float32)
        biases = np.zeros(len(self.selections), np.float32)
        scales = np.zeros(len(self.selections), np.float32)
        for pair, selection in enumerate(self.selections):
            assert isinstance(selection, LinearSelection)
            weights[pair, selection.dimensions] = selection.weights
            biases[pair] = selection.bias
            scales[pair] = selection.cosine_scale
        return weights, biases, scales
