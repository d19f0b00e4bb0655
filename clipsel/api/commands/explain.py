"""clipsel explain."""

from collections.abc import Sequence
from typing import Unpack

from clipsel.api.examples import read_examples, usable
from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import load_vocabulary
from clipsel.decoding.texts import tidy
from clipsel.errors import InputError
from clipsel.log import Progress
from clipsel.results import Explanation
from clipsel.settings import LEAST_EXAMPLES, ReadingOptions, lists_options, resolve_settings
from clipsel.sources.dataset import Given
from clipsel.sources.splits import open_examples

_MOST_PAIRS = 5  # they share one chance of a false alarm, so each more weakens the others' tests


@lists_options
def explain(
    *sources: Given,
    words: Sequence[str] | str = (),
    progress: Progress | None = None,
    **options: Unpack[ReadingOptions],
) -> Explanation:
    """Say in words what tells the classes apart, and whether it may be a shortcut.

    Args:
        sources: Labelled items, as for `score`.
        words: Phrases of your own to test.
        progress: Takes (stage, done, total).

    Returns:
        An Explanation: the words of two classes, or of the most confused pairs; and shortcuts.
    """
    settings = resolve_settings(options, ReadingOptions)
    given_words = [words] if isinstance(words, str) else words
    words = list(dict.fromkeys(map(tidy, given_words)))
    if "" in words:
        raise InputError("--words is empty: give a word or phrase")
    dataset = usable(open_examples(sources, settings)[0], LEAST_EXAMPLES)
    space = EmbeddingSpace.of([dataset], settings, progress)

    # These import torch, which takes seconds: so only once the request is known to be good.
    from clipsel.explaining.shortcuts import find_shortcuts
    from clipsel.explaining.words import explain_pairs
    from clipsel.fit.summary import confused_pairs

    pairs = []
    shortcuts = []
    for examples in read_examples(dataset, {}, LEAST_EXAMPLES, space):
        groups = examples.shuffled_groups
        vocabulary = None if examples.modality == "text" else load_vocabulary(space, words)
        space.log.begin("Testing words and shortcuts")
        chosen = confused_pairs(examples, settings.seed)[:_MOST_PAIRS]
        pairs += explain_pairs(examples.batch, groups, chosen, vocabulary, settings.seed, words)
        shortcuts += find_shortcuts(examples.batch, groups, vocabulary, settings.seed)
    return Explanation(pairs, shortcuts, space.log.skipped, space.log.truncated)
