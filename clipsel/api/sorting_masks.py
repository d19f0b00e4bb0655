"""Makes the mask of a sorted pile, and says how well it will do on new items.

A mask learns the guesses almost without fault, as they have a clean boundary. So its figure and its
probabilities rest on a plausible truth, in which the guesses are wrong as often as they seem to be.
"""

import logging
import math
from typing import get_args

import numpy as np
from msgspec.structs import replace

from clipsel.api.masks import predictors_of
from clipsel.api.pile_masks import fit_pile_mask
from clipsel.api.space import EmbeddingSpace
from clipsel.fit.calibration import tally_answers
from clipsel.items import Indices, Modality, Vectors
from clipsel.mask import Mask
from clipsel.predict.statistics import wilson_interval
from clipsel.render.wording import some
from clipsel.results import Estimate
from clipsel.settings import LEAST_EXAMPLES, Rule
from clipsel.sorting.sorter import Sorter

_notes = logging.getLogger(__name__)


def sorting_mask(
    names: list[str], sorter: Sorter, modality: Modality, space: EmbeddingSpace
) -> tuple[Mask, Estimate]:
    pile = sorter.pile
    guessed = sorter.guesses.kinds[pile.distinct]
    kinds = [kind for kind in range(len(names)) if (guessed == kind).sum() >= LEAST_EXAMPLES]
    if left_out := [name for kind, name in enumerate(names) if kind not in kinds]:
        _notes.warning("The mask leaves out names with too few items: %s.", some(left_out))
    members = {names[kind]: pile.distinct[guessed == kind] for kind in kinds}
    sizes = np.array([len(rows) for rows in members.values()])
    mask, said = fit_pile_mask(pile, modality, members, sizes / sizes.sum(), space)

    plausible = sorter.plausible_kinds()
    truth = np.full(pile.size, -1)  # a place among the classes; the mask is wrong on any other item
    for place, kind in enumerate(kinds):
        truth[plausible == kind] = place
    sampled = truth[sorter.groups.sample]
    has_class = sampled >= 0
    mask = _with_record(mask, modality, sorter.groups.vectors[has_class], sampled[has_class])
    accuracy = float((said == truth)[pile.distinct].mean())
    stated = sorter.accuracy()
    assert stated is not None
    return mask, _estimate(accuracy, len(pile.distinct), stated)


def _with_record(mask: Mask, modality: Modality, rows: Vectors, truth: Indices) -> Mask:
    """Replace the record of answers, from which `compare` takes its probabilities."""
    predictor = predictors_of(mask)[modality]
    counts = np.bincount(truth, minlength=len(mask.classes))
    record = {
        rule: tally_answers(predictor.log_probabilities(rows, rule), truth, counts)
        for rule in get_args(Rule)
    }
    return replace(mask, examples={modality: replace(mask.examples[modality], held_out=record)})


def _estimate(accuracy: float, count: int, stated: Estimate) -> Estimate:
    """Add the doubt about the guesses to that which comes from the number of items."""
    low, high = wilson_interval(accuracy, count)
    low = accuracy - math.hypot(accuracy - low, stated.estimate - stated.interval[0])
    high = accuracy + math.hypot(high - accuracy, stated.interval[1] - stated.estimate)
    return Estimate(round(accuracy, 4), (round(max(low, 0), 4), round(min(high, 1), 4)))
