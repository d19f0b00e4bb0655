"""The vocabulary in the space of a run's model. Its vectors are cached like any text's."""

from collections.abc import Sequence

import numpy as np

from clipsel.api.space import Space
from clipsel.decoding.texts import tidy
from clipsel.errors import InputError, UnavailableError
from clipsel.explaining.vocabulary import Vocabulary
from clipsel.items import Item, Vectors
from clipsel.log import Log


def own_phrases(given: Sequence[str]) -> list[str]:
    """The user's --words, tidied, each once."""
    phrases = list(dict.fromkeys(map(tidy, given)))
    if "" in phrases:
        raise InputError("--words is empty: give a word or phrase")
    return phrases


def load_vocabulary(space: Space, extra_phrases: Sequence[str], log: Log) -> Vocabulary:
    if space.model is None:
        raise InputError(
            "words need the model that made these vectors, and they do not say which it was: "
            "name it with --model, or give the pictures themselves"
        )

    def embed(texts: list[str]) -> Vectors:
        items = [Item(text, "", "text", text=text) for text in texts]
        log.expect(len(items))
        vectors = []
        for text, outcome in zip(texts, space.encoder.encode(items, log), strict=True):
            if isinstance(outcome, str):
                raise UnavailableError(f"cannot embed '{text}': {outcome}")
            vectors.append(outcome.vector)
        return np.stack(vectors)

    return Vocabulary.embedded(embed, own_phrases(extra_phrases))
