"""Finds the words that mark each class of a pair, or new data against its reference."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from clipsel.errors import InputError
from clipsel.explaining.permutation import FALSE_ALARM_RATE, Floats, GroupSample, auc
from clipsel.explaining.shortcuts import separating_traits
from clipsel.explaining.vocabulary import (
    PictureLexicon,
    SubjectLexicon,
    TextLexicon,
    Vocabulary,
    text_of,
)
from clipsel.items import Batch, Flags, Indices
from clipsel.results import PairWords, Word

Lexicon = PictureLexicon | TextLexicon

_MOST_PER_CLASS = 300
_SHOWN = 5
_GAINS, _LOSSES = 3, 2  # shown for a change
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
    """Explain all pairs of a run at once, since they share its chance of a false alarm.

    The batch has one modality. Pictures and their vectors need the `vocabulary`, which holds the
    user's words. Texts need none, and are searched for `own_words`.
    """
    explained = []
    for pair in pairs:
        random = np.random.default_rng(seed)
        sample = GroupSample.of(batch, groups, pair, _MOST_PER_CLASS, random)
        lexicon, own = _lexicons(sample.batch, vocabulary, list(own_words))
        level = FALSE_ALARM_RATE / len(pairs)
        found = _marking_words(sample, lexicon, level, random)
        own_passed = sample.significant(own.values, level, random)[0]
        words = {}
        for label, name in enumerate(pair):
            words[name] = [word for word in found[label] if word.word not in own.words]
            inside = sample.labels == label
            # No row helped to choose the user's words, so all rows measure them.
            for word, area in enumerate(auc(values, inside) for values in own.values.T):
                if area > 0.5 or (area == 0.5 and label == 0):
                    examples, passed = _examples(own, word, inside), bool(own_passed[word])
                    words[name].append(
                        Word(own.words[word], round(area, 4), passed, True, examples)
                    )
        explained.append(PairWords(list(pair), words))
    return explained


def describe_change(
    reference: Batch,
    new: Batch,
    groups: NDArray[np.integer],
    vocabulary: Vocabulary | None,
    seed: int,
) -> list[str]:
    """Say how new data differs, such as ["darker", "more shoes"].

    `groups` has the reference's rows, then the new ones.
    """
    sides = {"reference": reference, "new": new}
    items = [replace(item, label=label) for label, side in sides.items() for item in side.items]
    batch = Batch(items, np.concatenate([reference.vectors, new.vectors]))
    traits: dict[str, str] = {}
    for trait, name, _ in separating_traits(batch, groups, vocabulary, seed, decode=True):
        traits.setdefault(trait.kind, trait.high if name == "new" else trait.low)

    random = np.random.default_rng(seed)
    sample = GroupSample.of(batch, groups, list(sides), _MOST_PER_CLASS, random)
    lexicon: Lexicon
    if all(texts := list(map(text_of, sample.batch.items))):
        lexicon, form = TextLexicon.common_in(texts), '{} "{}"'
    elif vocabulary is not None:
        lexicon = SubjectLexicon(vocabulary.words, vocabulary.vectors, sample.batch.vectors)
        form = "{} {}"
    else:
        return list(traits.values())
    lost, gained = _marking_words(sample, lexicon, FALSE_ALARM_RATE, random)
    return [
        *traits.values(),
        *(form.format("more", word.word) for word in gained[:_GAINS]),
        *(form.format("less", word.word) for word in lost[:_LOSSES]),
    ]


def _lexicons(
    batch: Batch, vocabulary: Vocabulary | None, own_words: list[str]
) -> tuple[Lexicon, Lexicon]:
    """Return the words to choose from, and the user's own."""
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


def _marking_words(
    sample: GroupSample, lexicon: Lexicon, level: float, random: np.random.Generator
) -> list[list[Word]]:
    """Find words for each of two classes. `level` is the chance of any where they do not differ."""
    passed, folds = sample.significant(lexicon.values, level, random)[0], sample.folds(_FOLDS)
    return [_best_words(lexicon, passed, sample.labels == label, folds) for label in (0, 1)]


def _best_words(lexicon: Lexicon, passed: Flags, inside: Flags, folds: Indices) -> list[Word]:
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
    areas = np.round(wins / np.maximum(comparisons, 1), 4).tolist()
    return [
        Word(lexicon.words[word], areas[word], True, False, _examples(lexicon, word, inside))
        for word in chosen[:_SHOWN]
    ]


def _ranked(lexicon: Lexicon, inside: Flags, used: Flags) -> list[int]:
    """Rank the candidates that lean to the rows inside, by the used rows alone."""
    side, other = (_weights(rows & used) for rows in (inside, ~inside))
    order = np.argsort(-lexicon.merits(side, other), kind="stable")[:_CANDIDATES]
    leans = (side - other) @ lexicon.values > 0
    return [int(word) for word in order[leans[order]]]


def _examples(lexicon: Lexicon, word: int, inside: Flags) -> list[str]:
    return lexicon.examples(word, _weights(inside)) if isinstance(lexicon, TextLexicon) else []


def _weights(rows: Flags) -> Floats:
    return np.asarray(rows / rows.sum(), np.float32)
