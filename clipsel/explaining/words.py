"""The words that mark each class of a pair.

A word must pass a max-T permutation test (Westfall and Young): it has to separate the true
classes better than the best of all words separates shuffled ones.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from clipsel.errors import InputError
from clipsel.explaining.lexicon import Lexicon, PictureLexicon, TextLexicon
from clipsel.explaining.sample import FALSE_ALARM_RATE, SHUFFLES, Floats, Sample, auc, p_values
from clipsel.explaining.texts import text_of
from clipsel.explaining.vocabulary import Vocabulary
from clipsel.items import Batch
from clipsel.results.explanation import PairWords, Word

MOST_PER_CLASS = 300

_SHOWN = 5
_FOLDS = 5
_CANDIDATES = 50  # a word that ranks lower may separate, but does not describe the class


def explain_pairs(
    batch: Batch,
    groups: NDArray[np.integer],
    pairs: Sequence[Sequence[str]],
    vocabulary: Vocabulary | None,
    seed: int,
    own_words: Sequence[str] = (),
) -> list[PairWords]:
    """All pairs of a run at once, since they share its chance of a false alarm.

    The batch has one modality. Pictures and their vectors need the `vocabulary`, which holds the
    user's words. Texts need none, and are searched for `own_words`.
    """
    explained = []
    for pair in pairs:
        random = np.random.default_rng(seed)
        sample = Sample.of(batch, groups, pair, MOST_PER_CLASS, random)
        lexicon, own = _lexicons(sample.batch, vocabulary, list(own_words))
        level = FALSE_ALARM_RATE / len(pairs)
        found = marking_words(sample, lexicon, level, random)
        own_passed = _passed(sample, own, level, random)
        words = {}
        for label, name in enumerate(pair):
            words[name] = [word for word in found[name] if word.word not in own.words]
            words[name] += _own_words(own, own_passed, sample.labels == label, takes_ties=not label)
        explained.append(PairWords(list(pair), words))
    return explained


def marking_words(
    sample: Sample, lexicon: Lexicon, level: float, random: np.random.Generator
) -> dict[str, list[Word]]:
    """For each of two classes. `level` is the chance of any word where they do not differ."""
    passed, folds = _passed(sample, lexicon, level, random), sample.folds(_FOLDS)
    return {
        name: _best_words(lexicon, passed, sample.labels == label, folds)
        for label, name in enumerate(sample.classes)
    }


def _lexicons(
    batch: Batch, vocabulary: Vocabulary | None, own_words: list[str]
) -> tuple[Lexicon, Lexicon]:
    """The words to choose from, and the user's own."""
    if batch.items[0].modality == "text":
        texts = [text_of(item) for item in batch.items]
        if not all(texts):
            raise InputError("text classes are explained by their own words: give the texts")
        return TextLexicon.common_in(texts), TextLexicon.of(own_words, texts)
    if vocabulary is None:
        raise ValueError("pictures need a vocabulary")
    return (
        PictureLexicon(vocabulary.words, vocabulary.vectors, batch.vectors),
        PictureLexicon(vocabulary.own_words, vocabulary.own_vectors, batch.vectors),
    )


def _passed(
    sample: Sample, lexicon: Lexicon, level: float, random: np.random.Generator
) -> NDArray[np.bool_]:
    """Which words [F] separate the classes beyond chance, either way."""
    if not lexicon.words:
        return np.zeros(0, bool)
    values = lexicon.values
    in_first = (sample.labels == 0)[sample.shuffles(SHUFFLES, random)]  # [1 + P, U]
    standard = (values - values.mean(0)) / np.maximum(values.std(0), 1e-6)
    statistics = np.abs(in_first.astype(np.float32) @ standard)  # [1 + P, F]
    return p_values(statistics.max(1), statistics[0]) <= level


def _best_words(
    lexicon: Lexicon,
    passed: NDArray[np.bool_],
    inside: NDArray[np.bool_],
    folds: NDArray[np.integer],
) -> list[Word]:
    """A word's AUC counts only the folds for which the other folds had made it a candidate."""
    wins, comparisons = np.zeros((2, len(lexicon.words)))
    for fold in range(_FOLDS) if passed.any() else ():
        held = folds == fold
        count = (inside & held).sum() * (~inside & held).sum()
        if count and (inside & ~held).any() and (~inside & ~held).any():
            for word in _ranked(lexicon, inside, ~held):
                wins[word] += count * auc(lexicon.values[held, word], inside[held])
                comparisons[word] += count
    holds_up = passed & (wins > comparisons / 2)
    chosen: list[int] = []
    for word in _ranked(lexicon, inside, np.ones_like(inside)):
        if holds_up[word] and not any(lexicon.alike(word, other) for other in chosen):
            chosen.append(word)
    return [
        _word(lexicon, word, wins[word] / comparisons[word], inside, significant=True, own=False)
        for word in chosen[:_SHOWN]
    ]


def _ranked(lexicon: Lexicon, inside: NDArray[np.bool_], used: NDArray[np.bool_]) -> list[int]:
    """The candidates that lean to the rows inside, the best first, by the used rows alone."""
    side, other = (_weights(rows & used) for rows in (inside, ~inside))
    order = np.argsort(-lexicon.merits(side, other), kind="stable")[:_CANDIDATES]
    leans = (side - other) @ lexicon.values > 0
    return [int(word) for word in order[leans[order]]]


def _own_words(
    lexicon: Lexicon, passed: NDArray[np.bool_], inside: NDArray[np.bool_], *, takes_ties: bool
) -> list[Word]:
    """Each goes to the class that it leans to. No row helped to choose it, so all count."""
    areas = [auc(values, inside) for values in lexicon.values.T]
    return [
        _word(lexicon, word, area, inside, significant=bool(passed[word]), own=True)
        for word, area in enumerate(areas)
        if area > 0.5 or (area == 0.5 and takes_ties)
    ]


def _word(
    lexicon: Lexicon,
    word: int,
    area: float,
    inside: NDArray[np.bool_],
    *,
    significant: bool,
    own: bool,
) -> Word:
    examples = lexicon.examples(word, _weights(inside))
    return Word(lexicon.words[word], round(float(area), 4), significant, own, examples)


def _weights(rows: NDArray[np.bool_]) -> Floats:
    return np.asarray(rows / rows.sum(), np.float32)
