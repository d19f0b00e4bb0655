"""Gathers what the report of `score` shows beside the result."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import vocabulary_at_hand
from clipsel.errors import InputError
from clipsel.explaining.maps import held_out_map, project
from clipsel.explaining.shortcuts import find_shortcuts
from clipsel.explaining.vocabulary import Vocabulary
from clipsel.explaining.words import explain_pairs
from clipsel.fit.examples import Examples
from clipsel.fit.summary import Assessment
from clipsel.items import Flags, Indices, Vectors, unit_rows
from clipsel.predict.predictor import Pairs
from clipsel.results import PairResult, PairWords, Score, Shortcut

_SHOWN_PAIRS = 3  # each takes two maps and a test of words
_SHOWN_SUSPECTS = 12  # two rows of the page
_SHOWN_ROWS = 200  # of each class: more points would hide each other


class _PairSample(NamedTuple):
    """Held-out rows of two classes, and the masks that were chosen without each fold of them."""

    vectors: Vectors  # [N, D]
    in_first: Flags  # [N]
    folds: Indices  # [N]
    masks: list[Flags]  # [D] each


def gather_evidence(result: Score, assessment: Assessment, space: EmbeddingSpace) -> dict[str, Any]:
    """Give the values for one modality. The scores, cosines and sides are the hardest pair's."""
    examples = assessment.examples
    seed = space.settings.seed
    vocabulary = vocabulary_at_hand(space, examples.modality)
    space.log.begin("Drawing the report")

    pairs = result.hardest_pairs(examples.modality)[:_SHOWN_PAIRS]
    samples = [_sample(assessment, pair.classes) for pair in pairs]
    hardest = pairs[0].classes
    selection = next(each for each in assessment.selections if set(hardest) <= set(each.classes))
    rows = examples.batch.rows_by("label")
    confusion = assessment.in_use.confusion()
    return {
        "words": _words(examples, pairs, vocabulary, seed),
        "shortcuts": _shortcuts(examples, vocabulary, seed),
        "suspects": [examples.items[row] for row in assessment.suspects][:_SHOWN_SUSPECTS],
        "error_count": int(confusion.sum() - confusion.trace()),
        "maps": list(map(_map, pairs, samples)),
        "curve": dict(sorted((assessment.tuning.curve or {}).items())),
        "cosines": _cosines(samples[0]),
        "scores": selection.scores,
        "sides": [examples.batch.take(rows[name]) for name in hardest],
    }


def _words(
    examples: Examples, pairs: list[PairResult], vocabulary: Vocabulary | None, seed: int
) -> list[PairWords]:
    if vocabulary is not None or examples.modality == "text":
        with suppress(InputError):  # stored vectors of texts have no words
            groups = examples.shuffled_groups
            names = [pair.classes for pair in pairs]
            return explain_pairs(examples.batch, groups, names, vocabulary, seed)
    return []


def _shortcuts(
    examples: Examples, vocabulary: Vocabulary | None, seed: int
) -> list[Shortcut] | None:
    has_content = any(item.path or item.text or item.picture is not None for item in examples.items)
    if vocabulary is None and not has_content:
        return None
    return find_shortcuts(examples.batch, examples.shuffled_groups, vocabulary, seed)


def _sample(assessment: Assessment, pair: Sequence[str]) -> _PairSample:
    examples = assessment.examples
    folds = assessment.cosine_folds
    labels = examples.labels.numpy()
    numbers = [examples.classes.index(name) for name in pair]
    most = math.ceil(_SHOWN_ROWS / len(folds))
    random = np.random.default_rng(0)
    rows: list[int] = []
    fold_of: list[int] = []
    for (fold, (held_out, _)), label in product(enumerate(folds), numbers):
        of_class = held_out[examples.labels[held_out] == label].numpy()
        drawn = random.permutation(of_class)[:most].tolist()
        rows += drawn
        fold_of += [fold] * len(drawn)
    mask = Pairs(len(examples.classes)).index[*numbers] if len(folds[0].keep) > 1 else 0
    masks = [fold.keep[mask] > 0 for fold in folds]
    in_first = labels[rows] == numbers[0]
    return _PairSample(examples.rows.numpy()[rows], in_first, np.array(fold_of), masks)


def _map(pair: PairResult, sample: _PairSample) -> dict[str, Any]:
    """Lay the rows flat [N, 2], before the mask and, if it drops any dimension, after it."""
    before = project(sample.vectors)
    after = None
    if pair.k < sample.vectors.shape[1]:
        after = held_out_map(sample.vectors, sample.folds, sample.masks, before)
    return {"classes": pair.classes, "in_first": sample.in_first, "before": before, "after": after}


def _cosines(sample: _PairSample) -> dict[str, dict[str, list[float]]]:
    """Take the cosines of all two rows of one fold, before and after that fold's mask."""
    vectors, in_first, folds, masks = sample
    paired = np.triu(folds[:, None] == folds, 1)
    is_within = in_first[:, None] == in_first
    masked = np.nan_to_num(unit_rows(vectors * np.array(masks)[folds]))
    tables = {"before": vectors @ vectors.T, "after": masked @ masked.T}
    return {
        when: {
            "within": table[paired & is_within].tolist(),
            "between": table[paired & ~is_within].tolist(),
        }
        for when, table in tables.items()
    }
