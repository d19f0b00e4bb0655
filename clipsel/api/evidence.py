"""What the report of `score` shows beside the result."""

from contextlib import suppress

import numpy as np

from clipsel.api.reports import dimension_views, exhibit
from clipsel.api.space import Space
from clipsel.api.vocabulary import vocabulary_at_hand
from clipsel.errors import InputError
from clipsel.explaining.maps import held_out_map, project
from clipsel.explaining.shortcuts import find_shortcuts
from clipsel.explaining.vocabulary import Vocabulary
from clipsel.explaining.words import explain_pairs
from clipsel.fit.curves import PairFold, cosine_samples, pair_folds, sweep
from clipsel.fit.summary import Sample
from clipsel.fit.validation import Validation
from clipsel.results.evidence import Evidence, PairMap
from clipsel.results.explanation import PairWords, Shortcut
from clipsel.results.score import Overall, PairResult, Score

_SHOWN_PAIRS, _SHOWN_SUSPECTS = 3, 12


def gather_evidence(
    result: Score, overall: Overall, sample: Sample, validation: Validation, space: Space
) -> Evidence:
    examples, settings = sample.examples, space.settings
    vocabulary = vocabulary_at_hand(space, overall.modality)
    space.log.begin("Drawing the report")

    all_pairs = result.hardest_pairs(overall.modality)
    pairs = all_pairs[:_SHOWN_PAIRS]
    folds = [pair_folds(examples, validation, pair.classes) for pair in pairs]
    hardest, selections = pairs[0], result.mask.selections_for(overall.modality)
    selection = next(each for each in selections if set(hardest.classes) <= set(each.classes))
    rows = sample.batch.rows_by("label")
    sides = [sample.batch.take(rows[name]) for name in hardest.classes]
    items = {(item.label, item.name, item.text): item for item in sample.items}
    suspects = [items[s.label, s.item, s.text] for s in overall.suspects[:_SHOWN_SUSPECTS]]
    confusion = validation.held_out["fitted" if result.rule == "fitted" else "after"].confusion()
    return Evidence(
        words=_words(sample, pairs, vocabulary, settings.seed),
        shortcuts=_shortcuts(sample, vocabulary, settings.seed),
        suspects=list(map(exhibit, suspects)),
        error_count=int(confusion.sum() - confusion.trace()),
        maps=list(map(_map, pairs, folds)),
        sweep=sweep(examples, settings, overall, all_pairs),
        cosines=cosine_samples(folds[0]),
        scores=selection.scores,
        views=dimension_views(hardest.top, sides),
    )


def _words(
    sample: Sample, pairs: list[PairResult], vocabulary: Vocabulary | None, seed: int
) -> list[PairWords]:
    if vocabulary is not None or sample.examples.modality == "text":
        with suppress(InputError):  # stored vectors of texts have no words
            groups, names = sample.examples.groups.numpy(), [pair.classes for pair in pairs]
            return explain_pairs(sample.batch, groups, names, vocabulary, seed)
    return []


def _shortcuts(sample: Sample, vocabulary: Vocabulary | None, seed: int) -> list[Shortcut] | None:
    has_content = any(item.path or item.text or item.picture is not None for item in sample.items)
    if vocabulary is None and not has_content:
        return None
    return find_shortcuts(sample.batch, sample.examples.groups.numpy(), vocabulary, seed)


def _map(pair: PairResult, folds: list[PairFold]) -> PairMap:
    sides = [side for fold in folds for side in (fold.first, fold.second)]
    fold_of, side_of = np.divmod(np.repeat(np.arange(len(sides)), list(map(len, sides))), 2)
    vectors = np.concatenate(sides)
    before, after = project(vectors), None
    if pair.k < vectors.shape[1]:
        after = held_out_map(vectors, fold_of, [fold.mask for fold in folds], before)
    return PairMap(pair.classes, side_of == 0, before, after)
