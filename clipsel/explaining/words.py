"""Finds the words that mark each class of a pair, or new data against its reference."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from clipsel.errors import InputError
from clipsel.explaining.permutation import FALSE_ALARM_RATE, GroupSample, auc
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
_CANDIDATES = 50  # a word that ranks lower may separate, but does not describe the class


def explain_pairs(
    batch: Batch,
    groups: Indices,
    pairs: Sequence[Sequence[str]],
    vocabulary: Vocabulary | None,
    seed: int,
    own_words: Sequence[str] = (),
) -> list[PairWords]:
    """Explain all pairs of a run at once, since they share its chance of a false alarm.

    The batch has one modality. Pictures and their vectors need the `vocabulary`, which holds the
    user's words. Texts need none, and are searched for `own_words`.
    """
    explained, level = [], FALSE_ALARM_RATE / max(1, len(pairs))
    lexicon: Lexicon
    own: Lexicon
    for pair in pairs:
        sample = GroupSample(batch, groups, pair, _MOST_PER_CLASS, seed)
        if vocabulary is not None:
            lexicon = PictureLexicon(vocabulary.words, vocabulary.vectors, sample.batch.vectors)
            own = PictureLexicon(vocabulary.own_words, vocabulary.own_vectors, sample.batch.vectors)
        elif all(texts := list(map(text_of, sample.batch.items))):
            lexicon, own = TextLexicon(texts), TextLexicon(texts, list(own_words))
        else:
            raise InputError("text classes are explained by their own words: give the texts")
        found = _marking_words(sample, lexicon, level)
        words = [[word for word in side if word.word not in own.words] for side in found]
        for word, passed in enumerate(sample.significant(own.values, level)[0].tolist()):
            label = int(auc(own.values[:, word], sample.labels == 1) > 0.5)
            measured = _measured(own, word, sample.labels == label)
            words[label].append(replace(measured, significant=passed, own=True))
        explained.append(PairWords(list(pair), dict(zip(pair, words, strict=True))))
    return explained


def describe_change(
    reference: Batch, new: Batch, groups: Indices, vocabulary: Vocabulary | None, seed: int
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

    sample = GroupSample(batch, groups, list(sides), _MOST_PER_CLASS, seed)
    lexicon: Lexicon
    if all(texts := list(map(text_of, sample.batch.items))):
        lexicon, quote = TextLexicon(texts), '"'
    elif vocabulary is not None:
        lexicon = SubjectLexicon(vocabulary.words, vocabulary.vectors, sample.batch.vectors)
        quote = ""
    else:
        return list(traits.values())
    lost, gained = _marking_words(sample, lexicon, FALSE_ALARM_RATE)
    more = [f"more {quote}{word.word}{quote}" for word in gained[:_GAINS]]
    less = [f"less {quote}{word.word}{quote}" for word in lost[:_LOSSES]]
    return [*traits.values(), *more, *less]


def _marking_words(sample: GroupSample, lexicon: Lexicon, level: float) -> list[list[Word]]:
    """Find words for each of two classes. `level` is the chance of any where they do not differ."""
    passed, found = sample.significant(lexicon.values, level)[0], []
    for inside in (sample.labels == 0, sample.labels == 1):
        side, other = ((rows / rows.sum()).astype(np.float32) for rows in (inside, ~inside))
        leans = (side - other) @ lexicon.values > 0
        chosen: list[int] = []
        for word in np.argsort(-lexicon.merits(side, other), kind="stable")[:_CANDIDATES]:
            if passed[word] and leans[word] and not any(lexicon.alike(word, w) for w in chosen):
                chosen.append(word)
        found.append([_measured(lexicon, word, inside) for word in chosen[:_SHOWN]])
    return found


def _measured(lexicon: Lexicon, word: int, inside: Flags) -> Word:
    examples = lexicon.examples(word, inside) if isinstance(lexicon, TextLexicon) else []
    area = round(auc(lexicon.values[:, word], inside), 4)
    return Word(lexicon.words[word], area, True, False, examples)
