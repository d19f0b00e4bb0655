"""Words as an extra to a result, where they can be had without a download."""

from contextlib import suppress

from clipsel.api.space import Space
from clipsel.api.vocabulary import load_vocabulary
from clipsel.encoders.cache import Cache
from clipsel.errors import UnavailableError
from clipsel.explaining.vocabulary import Vocabulary
from clipsel.items import Modality


def vocabulary_at_hand(space: Space, modality: Modality) -> Vocabulary | None:
    """For pictures whose model has been used on this machine."""
    if modality == "image" and space.model and Cache().card(space.model.name):
        with suppress(UnavailableError):  # such as a text side that needs a missing extra
            return load_vocabulary(space, (), space.log)
    return None
