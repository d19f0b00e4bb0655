"""Answers with a mask of tags: each tag's probability, and the cut above which it is given."""

from collections.abc import Sequence

import numpy as np

from clipsel.errors import InputError
from clipsel.items import Batch, Flags, Item, Vectors
from clipsel.mask import HeldOutAnswers
from clipsel.predict.answers import refusal
from clipsel.predict.statistics import Floats, log_softmax
from clipsel.predict.track_record import TrackRecord
from clipsel.results import DIGITS
from clipsel.tag_mask import TagMask
from clipsel.tag_results import TagAnswer

# A tag that the vectors hardly show has its best F1 when it is given to a crowd. That would gain
# the tag little, and bury the right answers of the other tags.
LEAST_CUT = 0.15
NEVER = 1.0  # no probability is above this cut


def even_log_probabilities(log_odds: Vectors) -> Vectors:
    """Turn a tag's log-odds [N] into those [N, 2] of having and lacking it, as even classes."""
    return log_softmax(np.stack([log_odds, np.zeros_like(log_odds)], 1))


class Curve:
    """Turns one tag's log-odds into probabilities at its share, by its held-out answers."""

    def __init__(self, held_out: HeldOutAnswers, share: float) -> None:
        self._shares = np.array([share, 1 - share])
        self._record = TrackRecord(self._shares, held_out)

    def probabilities(self, log_odds: Vectors) -> Vectors:  # [N]
        at_share = self._record.at_shares(even_log_probabilities(log_odds), self._shares)
        return np.exp(at_share[:, 0])


def best_cut(probabilities: Vectors, truth: Flags, least_precision: float | None = None) -> float:
    """Find the cut with the best F1 that held-out probabilities [N] lead one to expect.

    That cut is half of that F1 (Lipton et al. 2014). The labels of a rare tag would give a noisy
    cut, and a flattering F1. But a demanded precision must hold by the labels `truth` [N] too.
    """
    order = np.argsort(-probabilities, kind="stable")
    falling = probabilities[order].astype(float)
    given = np.arange(1, len(falling) + 1)  # at a cut after each item
    expected_right = falling.cumsum()
    expected_f1 = 2 * expected_right / (given + expected_right[-1])
    cut = max(LEAST_CUT, float(expected_f1.max()) / 2)
    if not least_precision:
        return round(cut, DIGITS)

    precisions = np.minimum(expected_right, truth[order].cumsum()) / given
    following = np.append(falling[1:], 0)
    can_part = falling - following > 2 * 10**-DIGITS  # a rounded cut must fit between the two
    allowed = np.flatnonzero((precisions >= least_precision) & (falling > cut) & can_part)
    if not len(allowed):
        return NEVER
    last = allowed[-1]
    return round(max(cut, float(falling[last] + following[last]) / 2), DIGITS)


class Tagger:
    """Answers each item on its own, so that a batch changes nothing."""

    def __init__(self, mask: TagMask, least_probability: float | None = None) -> None:
        self.tags = mask.classes
        self.shares = {each.tag: each.share for each in mask.tags}
        self.cuts: Floats = np.array([each.cut for each in mask.tags]).clip(least_probability or 0)
        self._modality = mask.modality
        self._curves = [Curve(each.held_out, each.share) for each in mask.tags]
        self._biases = np.array([each.selection.bias for each in mask.tags], np.float32)
        self._weights = np.zeros((len(mask.tags), mask.width), np.float32)
        for weights, each in zip(self._weights, mask.tags, strict=True):
            weights[each.selection.dimensions] = each.selection.weights

    def check(self, items: Sequence[Item]) -> None:
        for item in {item.modality: item for item in items}.values():
            if reason := refusal(item.modality, [self._modality]):
                raise InputError(f"cannot answer {item.name}: {reason}")

    def probabilities(self, batch: Batch) -> Vectors:  # [N, T]
        self.check(batch.items)
        log_odds = self._weights @ batch.vectors.T + self._biases[:, None]  # [T, N]
        by_tag = map(Curve.probabilities, self._curves, log_odds)
        return np.stack(list(by_tag), 1)

    def given(self, probabilities: Vectors) -> list[str]:
        """Name the tags that one item's probabilities [T] earn, the likeliest first."""
        numbers = np.flatnonzero(probabilities > self.cuts)
        return [self.tags[number] for number in sorted(numbers, key=lambda n: -probabilities[n])]

    def answers(self, batch: Batch) -> list[TagAnswer]:
        probabilities = self.probabilities(batch)
        rounded = probabilities.astype(float).round(DIGITS).tolist()
        return [
            TagAnswer(
                item.name, self.given(own), dict(zip(self.tags, shown, strict=True)), item.text
            )
            for item, own, shown in zip(batch.items, probabilities, rounded, strict=True)
        ]
