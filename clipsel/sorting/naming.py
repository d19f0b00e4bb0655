"""Words and groups: which groups a given name fits, and which words could name a group."""

import numpy as np

from clipsel.explaining.vocabulary import PictureLexicon, Vocabulary
from clipsel.items import Vectors, unit_rows
from clipsel.sorting.groups import Groups

_LEAST_LIFT = 0.7  # of the best group of the word; at 0.5, most items of other kinds are misfiled
_BEST_WORDS = 30  # among which synonyms are dropped


def presumed_names(groups: Groups, words: Vectors) -> dict[int, int]:
    """Give a group the number of its nearest word [W, D], unless that fits others far better."""
    numbers = groups.of(groups.sample)
    fits = groups.vectors @ unit_rows(words).T  # [N, W]
    present = np.unique(numbers)
    means = np.stack([fits[numbers == group].mean(axis=0) for group in present])  # [groups, W]
    nearest = means.argmax(axis=1)
    lifts = means - means.min(axis=0)  # above the group that the word fits least
    is_fitting = lifts >= _LEAST_LIFT * lifts.max(axis=0)
    pairs = enumerate(zip(present.tolist(), nearest.tolist(), strict=True))
    return {group: word for place, (group, word) in pairs if is_fitting[place, word]}


def fitting_words(
    vocabulary: Vocabulary, own: Vectors, pile_mean: Vectors, count: int
) -> list[str]:
    """Find words that fit these pictures [N, D], and tell them from the rest of the pile."""
    sides = np.stack([own.mean(axis=0), pile_mean])
    lexicon = PictureLexicon(vocabulary.words, vocabulary.vectors, sides)
    merits = lexicon.merits(*np.eye(2))
    chosen: list[int] = []
    for word in np.argsort(-merits)[:_BEST_WORDS]:
        if not any(lexicon.alike(word, earlier) for earlier in chosen):
            chosen.append(word)
    return [vocabulary.words[word] for word in chosen[:count]]
