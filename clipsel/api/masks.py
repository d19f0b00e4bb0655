"""Takes up a mask that the caller named, also as a classifier for a service."""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias, Unpack

import numpy as np
from msgspec.structs import replace

from clipsel.api.layers import as_rows_of
from clipsel.api.space import EmbeddingSpace
from clipsel.api.tags.requests import load_any_mask
from clipsel.errors import InputError
from clipsel.files import StrPath, printable_path
from clipsel.items import Batch, Item, Modality, unit_rows
from clipsel.log import RunLog
from clipsel.mask import Mask
from clipsel.predict.answers import Answerer, Predictors, refusal
from clipsel.predict.predictor import Predictor
from clipsel.results import Answer
from clipsel.settings import LoadOptions, Settings, lists_options, resolve_settings
from clipsel.sources.dataset import Dataset
from clipsel.sources.folders import modality_by_name
from clipsel.sources.layout import is_picture_object
from clipsel.sources.records import typed_item
from clipsel.tag_mask import TagMask

GivenMask: TypeAlias = Mask | TagMask | StrPath


def mask_file(mask: GivenMask | None) -> StrPath | None:
    return None if isinstance(mask, Mask | TagMask) else mask


def load_mask(given: GivenMask) -> Mask:
    mask = load_any_mask(given)
    if isinstance(mask, TagMask):
        raise InputError("a mask of tags cannot be used here: give a mask of classes")
    return mask


def predictors_of(mask: Mask) -> Predictors:
    return {modality: Predictor.of_mask(mask, modality) for modality in mask.examples}


def answerer_of(mask: Mask, settings: Settings, *, sees_batch: bool = True) -> Answerer:
    """Answer with a mask. Pictures must then be read for its layers, if it has any."""
    return Answerer(
        predictors_of(mask), settings, mask.shares, layers=layers_of(mask), sees_batch=sees_batch
    )


def layers_of(mask: Mask) -> Predictor | None:
    inner = mask.of_layers()
    return None if inner is None else Predictor.of_mask(inner, "image")


def as_used(mask: Mask, settings: Settings) -> Mask:
    """Leave a mask's layers out if --layers none asks for that."""
    if settings.layers == "none":
        return replace(mask, layers=None)
    if settings.layers not in (None, "auto", mask.layers and mask.layers.depth):
        raise InputError(
            f"--layers {settings.layers} shapes a new mask: give it to clipsel score. "
            "Beside --mask, --layers none answers by the embedding"
        )
    return mask


def answerable(dataset: Dataset, held: Collection[Modality]) -> Dataset:
    """Pictures or texts that have no selection become skips, and are not embedded."""
    return dataset.without({modality: refusal(modality, held) for modality in ("image", "text")})


class Classifier:
    """A mask with its model. Threads may share it, and it writes nothing about items to disk."""

    def __init__(self, mask: Mask, settings: Settings) -> None:
        self._open(mask, settings)
        self._answerer = answerer_of(mask, settings, sees_batch=False)
        self.shares = self._answerer.named_shares()  # None: probabilities take the classes as even

    def _open(self, mask: Mask | TagMask, settings: Settings) -> None:
        self.mask = mask
        self.classes = mask.classes
        self._settings = settings
        self._space = EmbeddingSpace(
            [mask.origin], settings, RunLog(), embeds=False, remember=False
        )
        self._layers = mask.layers if isinstance(mask, Mask) else None
        if self._layers:
            self._space = self._space.stopping_at(self._layers.depth)

    def predict(self, items: Any = (), *, texts: Sequence[str] | str = ()) -> list[Answer]:
        """Return one Answer for each item and then each text, in their order.

        Args:
            items: A list of paths, PIL images, pictures' bytes or vectors; one such; or [N, D].
            texts: A list of texts, or one.

        Raises:
            InputError: Some item cannot be read. None is left out without a word.
        """
        given = _as_list(items)
        queries = [self._item(place, each) for place, each in enumerate(given)]
        is_one_text = isinstance(texts, str) or not isinstance(texts, Iterable)
        queries += map(typed_item, [texts] if is_one_text else texts)
        stored = [place for place, item in enumerate(queries) if _is_stored(item)]
        unembedded = [place for place, item in enumerate(queries) if not _is_stored(item)]
        batches = []
        if stored:
            vectors = self._unit([given[place] for place in stored])
            batches.append(Batch([queries[place] for place in stored], vectors))
        if unembedded:
            batches += self._embedded([queries[place] for place in unembedded])
        answers = [answer for batch in batches for answer in self._answers(batch)]
        return [answers[place] for place in np.argsort(stored + unembedded)]

    def _answers(self, batch: Batch) -> list[Answer]:
        scored = self._answerer.score(batch, with_cosines=True)
        return self._answerer.answers(self._answerer.decide(scored))

    def _check(self, item: Item) -> None:
        self._answerer.predictor_of(item)

    def _item(self, place: int, given: Any) -> Item:
        if isinstance(given, str | os.PathLike):
            path = os.fspath(given)
            if not os.path.isfile(path):
                raise InputError(f"{path[:200]} is not a file. Give a text as predict(texts=[...])")
            return Item(printable_path(path), "", modality_by_name(path), path)
        if is_picture_object(given):
            picture = bytes(given) if isinstance(given, bytearray | memoryview) else given
            return Item(str(place), "", "image", picture=picture)
        return Item(str(place), "", self._settings.modality or "vector")

    def _unit(self, rows: list[Any]) -> np.ndarray:
        try:
            matrix = np.asarray(rows)
        except ValueError as error:
            raise InputError("the vectors differ in length") from error
        if matrix.dtype.kind != "f" or matrix.shape[1:] != (self.mask.width,):
            raise InputError(
                f"an item must be a path, a PIL image, bytes or a vector of {self.mask.width} "
                f"floats, not {matrix.dtype} of shape {list(matrix.shape[1:])}"
            )
        vectors = unit_rows(matrix)
        if np.isnan(vectors).any():
            raise InputError("a vector is all zeros, or holds NaN or infinity")
        return vectors

    def _embedded(self, items: list[Item]) -> list[Batch]:
        for item in items:
            self._check(item)  # a refusal comes before the model is loaded
        log = RunLog()
        batches = list(self._space.embed(items, log))
        if log.skipped:
            raise InputError(f"cannot read item {log.skipped[0]}")
        return list(as_rows_of(self._layers, batches)) if self._layers else batches


@lists_options
def load(mask: GivenMask, **options: Unpack[LoadOptions]) -> Classifier:
    """Open a mask for answering many times: `clipsel.load("mask.json").predict(items)`.

    Args:
        mask: A Mask or its file.

    Returns:
        A Classifier. It loads the model for its first picture or text, and then keeps it.
    """
    settings = resolve_settings(options, LoadOptions)
    mask = load_any_mask(mask)
    if isinstance(mask, TagMask):
        from clipsel.api.tags.classifier import TagClassifier  # it builds on this module

        return TagClassifier(mask, settings)
    return Classifier(as_used(mask, settings), settings)


def _as_list(items: Any) -> list[Any]:
    if (
        isinstance(items, str | os.PathLike)
        or is_picture_object(items)
        or not isinstance(items, Iterable)
    ):
        return [items]
    listed = list(items)
    is_one_vector = bool(listed) and isinstance(listed[0], float | np.floating)
    return [listed] if is_one_vector else listed


def _is_stored(item: Item) -> bool:
    return item.path is None and item.text is None and item.picture is None
