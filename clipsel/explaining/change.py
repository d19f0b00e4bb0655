"""How new data differs from its reference, in the words that explain classes."""

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from clipsel.explaining.lexicon import Lexicon, SubjectLexicon, TextLexicon
from clipsel.explaining.sample import FALSE_ALARM_RATE, Sample
from clipsel.explaining.shortcuts import measure, separating
from clipsel.explaining.texts import text_of
from clipsel.explaining.vocabulary import Vocabulary
from clipsel.explaining.words import MOST_PER_CLASS, marking_words
from clipsel.items import Batch

_OLD, _NEW = "reference", "new"
_GAINS, _LOSSES = 3, 2


def describe_change(
    reference: Batch,
    new: Batch,
    groups: NDArray[np.integer],
    vocabulary: Vocabulary | None,
    seed: int,
) -> list[str]:
    """Such as ["darker", "more shoes"]. `groups` has the reference's rows, then the new ones."""
    sides = [(_OLD, reference), (_NEW, new)]
    items = [replace(item, label=label) for label, side in sides for item in side.items]
    batch = Batch(items, np.concatenate([reference.vectors, new.vectors]))
    return [*_traits(batch, groups, vocabulary, seed), *_words(batch, groups, vocabulary, seed)]


def _traits(
    batch: Batch, groups: NDArray[np.integer], vocabulary: Vocabulary | None, seed: int
) -> list[str]:
    random, found = np.random.default_rng(seed), dict[str, str]()
    sample, traits = measure(batch, groups, vocabulary, random, decode=True)
    for trait, label, _ in separating(sample, traits, random):
        found.setdefault(trait.kind, trait.high if sample.classes[label] == _NEW else trait.low)
    return list(found.values())


def _words(
    batch: Batch, groups: NDArray[np.integer], vocabulary: Vocabulary | None, seed: int
) -> list[str]:
    random = np.random.default_rng(seed)
    sample = Sample.of(batch, groups, [_OLD, _NEW], MOST_PER_CLASS, random)
    lexicon: Lexicon
    if batch.items[0].modality == "text":
        lexicon, form = TextLexicon.common_in(list(map(text_of, sample.batch.items))), '{} "{}"'
        if not all(lexicon.texts):
            return []
    elif vocabulary is not None:
        lexicon = SubjectLexicon(vocabulary.words, vocabulary.vectors, sample.batch.vectors)
        form = "{} {}"
    else:
        return []
    found = marking_words(sample, lexicon, FALSE_ALARM_RATE, random)
    return [
        *(form.format("more", word.word) for word in found[_NEW][:_GAINS]),
        *(form.format("less", word.word) for word in found[_OLD][:_LOSSES]),
    ]
