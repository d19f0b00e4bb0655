"""Embeds the vocabulary with a run's model. Its vectors are cached like any text's."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from clipsel.api.space import Space
from clipsel.decoding.texts import tidy
from clipsel.encoders.cache import Cache
from clipsel.errors import InputError, UnavailableError
from clipsel.explaining.vocabulary import Vocabulary
from clipsel.items import Item, Modality, Vectors
from clipsel.log import Log


def own_phrases(given: Sequence[str]) -> list[str]:
    """Tidy the user's --words, and keep each once."""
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


def vocabulary_at_hand(space: Space, modality: Modality) -> Vocabulary | None:
    """Return the vocabulary for pictures, if it can be had without a download."""
    if modality == "image" and space.model and Cache().card(space.model.name):
        with suppress(UnavailableError):  # such as a text side that needs a missing extra
            return load_vocabulary(space, (), space.log)
    return None
