"""Embeds label words, and the vocabulary, with a run's model."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from clipsel.api.space import EmbeddingSpace
from clipsel.decoding.texts import tidy
from clipsel.encoders.cache import Cache
from clipsel.errors import InputError, UnavailableError
from clipsel.explaining.vocabulary import Vocabulary
from clipsel.files import printable_path, read_document
from clipsel.items import Item, Modality, Vectors
from clipsel.settings import MAX_CLASSES, Settings

_PICTURE_PROMPTS = (
    "a photo of a {}.",
    "a close-up photo of the {}.",
    "a blurry photo of a {}.",
    "a picture that shows a {}.",
    "a drawing of a {}.",
    "a {}.",
)
_TEXT_PROMPTS = ("{}", "about {}.", "a text about {}.", "a question about {}.")
# Model-written: broad kinds of subject, against which a label's fit to a picture is measured.
_BACKGROUND = """
animal, cat, dog, bird, fish, insect, horse, cow, reptile, wild animal, person, child, face, crowd,
hand, tree, flower, plant, grass, forest, mountain, beach, sea, river, sky, field, desert, snow,
rock, road, street, city, house, building, bridge, room, kitchen, office, shop, furniture, chair,
table, bed, lamp, car, truck, bicycle, train, boat, aeroplane, food, fruit, vegetable, cake, drink,
bottle, bowl, piece of clothing, shoe, bag, hat, jewel, toy, ball, book, document, chart, map, logo,
screenshot, computer, phone, machine, tool, clock, musical instrument, metal surface, wall, pattern,
painting, sign, box, fire, medical scan
"""

_notes = logging.getLogger(__name__)


def given_labels(labels: Sequence[str] | str, settings: Settings) -> list[str]:
    """List the labels that were typed, and then those of the label file."""
    found = [labels] if isinstance(labels, str) else list(labels)
    if settings.label_file is not None:
        lines = read_document(Path(settings.label_file), "label file").splitlines()
        if not any(map(tidy, lines)):
            raise InputError(f"{settings.label_file} is empty: write a label on each line")
        found += filter(None, map(tidy, lines))
    return list(map(printable_path, found))


def words_alone(labels: Sequence[str]) -> dict[str, str]:
    """Without examples, each label is a class: WORDS or CLASS=WORDS."""
    words = dict(map(_name_and_words, labels))
    if len(labels) == 1:
        raise InputError(
            "compare needs a --label for each of two or more classes. To get one thing out of a "
            "pile, use: clipsel find PILE --label WORDS"
        )
    if not 2 <= len(words) == len(labels) <= MAX_CLASSES:
        raise InputError(f"give 2 to {MAX_CLASSES:,} different --label words, one for each class")
    return _checked(words)


def words_by_class(
    labels: Sequence[str], classes: Sequence[str], settings: Settings
) -> dict[str, str]:
    """A label goes to the class that it names, as in CLASS or CLASS=WORDS; the rest in order."""
    if not labels and not settings.label_names:
        return {}
    # An exact name wins over a plain spelling, and of two plain spellings the first class does.
    by_spelling = {_plain(name): name for name in reversed(classes)}
    by_spelling |= {name: name for name in classes}
    words: dict[str, str] = {}
    rest = []
    for label in labels:
        name, text = _name_and_words(label)
        match = by_spelling.get(name) or by_spelling.get(_plain(name))
        if match is None or match in words:
            rest.append(label)
        else:
            words[match] = text
    unnamed = [name for name in classes if name not in words]
    if settings.label_names and not rest:
        return _checked(words | {name: name.replace("_", " ") for name in unnamed})
    if len(rest) != len(unnamed):
        is_short = len(rest) < len(unnamed)
        example = f"'{unnamed[0]}' has none" if is_short else f"'{rest[-1]}' is extra"
        raise InputError(f"give one --label for each of the {len(classes):,} classes: {example}")
    for name, label in zip(unnamed, rest, strict=True):
        words[name] = tidy(label)
        _notes.warning("Label '%s' goes with class '%s'.", label, name)
    return _checked(words)


def word_vectors(words: Sequence[str], modality: Modality, space: EmbeddingSpace) -> Vectors:
    """Embed each label as the mean of several phrasings: [C, D]."""
    prompts = _TEXT_PROMPTS if modality == "text" else _PICTURE_PROMPTS
    texts = [prompt.format(each) for each in words for prompt in prompts]
    by_prompt = _embedded(texts, space).reshape(len(words), len(prompts), -1)
    return np.asarray(by_prompt.mean(1))


def background_vectors(space: EmbeddingSpace) -> Vectors:
    subjects = map(tidy, _BACKGROUND.split(","))
    return _embedded([_PICTURE_PROMPTS[0].format(subject) for subject in subjects], space)


def _embedded(texts: Sequence[str], space: EmbeddingSpace) -> Vectors:
    space.log.expect(len(texts))
    items = [Item(text, "", "text", text=tidy(text)) for text in texts]
    vectors = []
    for text, outcome in zip(texts, space.encode(items, space.log), strict=True):
        if isinstance(outcome, str):
            raise InputError(f"cannot embed '{text}': {outcome}")
        vectors.append(outcome.vector)
        if outcome.cut:
            space.log.truncated.append(text)
    return np.stack(vectors)


def _name_and_words(label: str) -> tuple[str, str]:
    name, _, words = label.partition("=")
    return name.strip(), tidy(words or name)


def _checked(words: dict[str, str]) -> dict[str, str]:
    owners: dict[str, str] = {}
    for name, text in words.items():
        if not text or not name:
            raise InputError("a --label is empty: give some words")
        first = owners.setdefault(text.casefold(), name)
        if first != name:
            raise InputError(f"'{first}' and '{name}' have the same label words: change one")
    return words


def _plain(name: str) -> str:
    return name.casefold().replace("_", " ").strip()


def load_vocabulary(space: EmbeddingSpace, own_words: Sequence[str] = ()) -> Vocabulary:
    if space.model is None:
        raise InputError(
            "words need the model that made these vectors, and they do not say which it was: "
            "name it with --model, or give the pictures themselves"
        )
    return Vocabulary.embedded(lambda texts: _embedded(texts, space), list(own_words))


def vocabulary_at_hand(space: EmbeddingSpace, modality: Modality) -> Vocabulary | None:
    """Return the vocabulary for pictures, if it can be had without a download."""
    if modality == "image" and space.model and Cache().card(space.model.name):
        with suppress(UnavailableError):  # such as a text side that needs a missing extra
            return load_vocabulary(space)
    return None
