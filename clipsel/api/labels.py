"""Label words: which class each belongs to, and the text vector that stands for it."""

import logging
from collections.abc import Sequence

import numpy as np

from clipsel.api.batches import read_batches
from clipsel.api.space import Space
from clipsel.errors import InputError
from clipsel.items import Batch, Modality, Vectors
from clipsel.sources.dataset import open_items

_PICTURE_PROMPTS = (
    "a photo of a {}.",
    "a close-up photo of the {}.",
    "a blurry photo of a {}.",
    "a picture that shows a {}.",
    "a drawing of a {}.",
    "a {}.",
)
_TEXT_PROMPTS = ("{}", "about {}.", "a text about {}.", "a question about {}.")

_log = logging.getLogger(__name__)


def words_by_class(labels: Sequence[str], classes: Sequence[str]) -> list[str]:
    """A label goes to the class that it names, as in CLASS or CLASS=words; the rest in order."""
    if len(labels) != len(classes):
        raise InputError(f"give one --label for each of the classes {', '.join(classes)}")
    named: dict[str, str] = {}
    rest = []
    for label in labels:
        name, _, words = label.partition("=")
        if match := [
            each for each in classes if _plain(each) == _plain(name) and each not in named
        ]:
            named[match[0]] = words or label
        else:
            rest.append(label)
    for name, label in zip([each for each in classes if each not in named], rest, strict=True):
        named[name] = label
        _log.warning("Label '%s' goes with class '%s'.", label, name)
    return [named[name] for name in classes]


def word_vectors(words: Sequence[str], modality: Modality, space: Space) -> Vectors:
    """The mean over several phrasings of each label: [C, D]."""
    open_items([], space.settings, words)  # refuses an empty label, which the prompts would hide
    prompts = _TEXT_PROMPTS if modality == "text" else _PICTURE_PROMPTS
    source = open_items(
        [], space.settings, [prompt.format(each) for each in words for prompt in prompts]
    )
    vectors = Batch.join(list(read_batches(source, space, space.log))).vectors
    return np.asarray(vectors.reshape(len(words), len(prompts), -1).mean(1))


def _plain(name: str) -> str:
    return name.casefold().replace("_", " ").strip()
