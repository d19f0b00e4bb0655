"""Gathers what the report of `score` shows beside the result."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import vocabulary_at_hand
from clipsel.errors import InputError
from clipsel.explaining.maps import held_out_map, project
from clipsel.explaining.shortcuts import find_shortcuts
from clipsel.explaining.vocabulary import Vocabulary
from clipsel.explaining.words import explain_pairs
from clipsel.fit.examples import Examples
from clipsel.fit.selector import Tuning
from clipsel.fit.summary import find_suspects
from clipsel.fit.validation import Validation
from clipsel.items import Flags, Vectors
from clipsel.predict.rules import Pairs, masked_cosines
from clipsel.results import Evidence, PairMap, PairResult, PairWords, Score, Shortcut

_SHOWN_PAIRS, _SHOWN_SUSPECTS = 3, 12
_SHOWN_ROWS = 200  # of each class


class _PairFold(NamedTuple):
    """Held-out rows [n, D] of two classes, and the mask [D] that was chosen without them."""

    first: Vectors
    second: Vectors
    mask: Flags


def gather_evidence(
    result: Score, examples: Examples, tuning: Tuning, validation: Validation, space: EmbeddingSpace
) -> Evidence:
    seed, batch = space.settings.seed, examples.batch
    vocabulary = vocabulary_at_hand(space, examples.modality)
    space.log.begin("Drawing the report")

    pairs = result.hardest_pairs(examples.modality)[:_SHOWN_PAIRS]
    folds = [_pair_folds(examples, validation, pair.classes) for pair in pairs]
    hardest, selections = pairs[0], result.mask.selections_for(examples.modality)
    selection = next(each for each in selections if set(hardest.classes) <= set(each.classes))
    rows = batch.rows_by("label")
    sides = [batch.take(rows[name]) for name in hardest.classes]
    suspects = [examples.items[row] for row in find_suspects(examples, validation)]
    confusion = validation.in_use(result.rule).confusion()
    return Evidence(
        words=_words(examples, pairs, vocabulary, seed),
        shortcuts=_shortcuts(examples, vocabulary, seed),
        suspects=suspects[:_SHOWN_SUSPECTS],
        error_count=int(confusion.sum() - confusion.trace()),
        maps=list(map(_map, pairs, folds)),
        curve=dict(sorted(tuning.curve.items())),
        cosines=_cosine_samples(folds[0]),
        scores=selection.scores,
        sides=sides,
    )


def _words(
    examples: Examples, pairs: list[PairResult], vocabulary: Vocabulary | None, seed: int
) -> list[PairWords]:
    if vocabulary is not None or examples.modality == "text":
        with suppress(InputError):  # stored vectors of texts have no words
            groups, names = examples.shuffled_groups, [pair.classes for pair in pairs]
            return explain_pairs(examples.batch, groups, names, vocabulary, seed)
    return []


def _shortcuts(
    examples: Examples, vocabulary: Vocabulary | None, seed: int
) -> list[Shortcut] | None:
    has_content = any(item.path or item.text or item.picture is not None for item in examples.items)
    if vocabulary is None and not has_content:
        return None
    return find_shortcuts(examples.batch, examples.shuffled_groups, vocabulary, seed)


def _map(pair: PairResult, folds: list[_PairFold]) -> PairMap:
    sides = [side for fold in folds for side in (fold.first, fold.second)]
    fold_of, side_of = np.divmod(np.repeat(np.arange(len(sides)), list(map(len, sides))), 2)
    vectors = np.concatenate(sides)
    before, after = project(vectors), None
    if pair.k < vectors.shape[1]:
        after = held_out_map(vectors, fold_of, [fold.mask for fold in folds], before)
    return PairMap(pair.classes, side_of == 0, before, after)


def _pair_folds(examples: Examples, validation: Validation, pair: Sequence[str]) -> list[_PairFold]:
    labels = [examples.classes.index(name) for name in pair]
    most = math.ceil(_SHOWN_ROWS / len(validation.cosine_folds))
    random, found = np.random.default_rng(0), []
    for masks, held_out in validation.cosine_folds:
        sides = [held_out[examples.labels[held_out] == label].numpy() for label in labels]
        first, second = (examples.rows.numpy()[random.permutation(s)[:most]] for s in sides)
        own = Pairs(len(examples.classes)).index[*labels] if len(masks) > 1 else 0
        found.append(_PairFold(first, second, masks[own] > 0))
    return found


def _cosine_samples(folds: Sequence[_PairFold]) -> dict[str, dict[str, list[float]]]:
    """Take cosines among each fold's rows: {before | after: {within | between: cosines}}."""
    found = {when: {"within": list[float](), "between": []} for when in ("before", "after")}
    for first, second, mask in folds:
        keep = mask[None].astype(np.float32)
        for when, used in (("before", np.ones_like(keep)), ("after", keep)):
            for side in (first, second):
                above = np.triu_indices(len(side), 1)
                found[when]["within"] += masked_cosines(side, side, used)[above].tolist()
            found[when]["between"] += masked_cosines(first, second, used).flatten().tolist()
    return found
