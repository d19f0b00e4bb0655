"""Finds the words that mark each class of a pair, or new data against its reference."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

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

_MOST_PER_CLASS = 300  # the shuffles' time follows it, and a telling word needs far fewer
_SHOWN = 5  # words of a class: they fit one line
# A change is told in one line too, and what came says more than what went.
_SHOWN_GAINS = 3
_SHOWN_LOSSES = 2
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
    level = FALSE_ALARM_RATE / max(1, len(pairs))
    explained = []
    for pair in pairs:
        sample = GroupSample(batch, groups, pair, _MOST_PER_CLASS, seed)
        built_in, asked = _lexicons(sample.batch, vocabulary, own_words)
        found = _marking_words(sample, built_in, level)
        words = [[word for word in side if word.word not in asked.words] for side in found]

        is_significant = sample.significant(asked.values, level)[0].tolist()
        for word, passed in enumerate(is_significant):
            label = int(auc(asked.values[:, word], sample.labels == 1) > 0.5)
            measured = _measured(asked, word, sample.labels == label)
            words[label].append(replace(measured, significant=passed, own=True))
        explained.append(PairWords(list(pair), dict(zip(pair, words, strict=True))))
    return explained


def _lexicons(
    batch: Batch, vocabulary: Vocabulary | None, own_words: Sequence[str]
) -> tuple[Lexicon, Lexicon]:
    """Give the words to choose from, and the user's own."""
    if vocabulary is not None:
        return (
            PictureLexicon(vocabulary.words, vocabulary.vectors, batch.vectors),
            PictureLexicon(vocabulary.own_words, vocabulary.own_vectors, batch.vectors),
        )
    texts = list(map(text_of, batch.items))
    if not all(texts):
        raise InputError("text classes are explained by their own words: give the texts")
    return TextLexicon(texts), TextLexicon(texts, list(own_words))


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
    texts = list(map(text_of, sample.batch.items))
    if all(texts):
        lexicon = TextLexicon(texts)
        quote = '"'
    elif vocabulary is not None:
        lexicon = SubjectLexicon(vocabulary.words, vocabulary.vectors, sample.batch.vectors)
        quote = ""
    else:
        return list(traits.values())
    lost, gained = _marking_words(sample, lexicon, FALSE_ALARM_RATE)
    more = [f"more {quote}{word.word}{quote}" for word in gained[:_SHOWN_GAINS]]
    less = [f"less {quote}{word.word}{quote}" for word in lost[:_SHOWN_LOSSES]]
    return [*traits.values(), *more, *less]


def _marking_words(sample: GroupSample, lexicon: Lexicon, level: float) -> list[list[Word]]:
    """Find words for each of two classes. `level` is the chance of any where they do not differ."""
    passed = sample.significant(lexicon.values, level)[0]
    found = []
    for label in (0, 1):
        inside = sample.labels == label
        side = _even_weights(inside)
        other = _even_weights(~inside)
        is_higher_inside = (side - other) @ lexicon.values > 0
        candidates = np.argsort(-lexicon.merits(side, other), kind="stable")[:_CANDIDATES]
        chosen: list[int] = []
        for word in candidates[passed[candidates] & is_higher_inside[candidates]]:
            if not any(lexicon.alike(word, earlier) for earlier in chosen):
                chosen.append(word)
        found.append([_measured(lexicon, word, inside) for word in chosen[:_SHOWN]])
    return found


def _even_weights(rows: Flags) -> Floats:
    return np.asarray(rows / rows.sum(), np.float32)


def _measured(lexicon: Lexicon, word: int, inside: Flags) -> Word:
    examples = lexicon.examples(word, inside) if isinstance(lexicon, TextLexicon) else []
    area = round(auc(lexicon.values[:, word], inside), 4)
    return Word(lexicon.words[word], area, significant=True, own=False, examples=examples)
