"""Taking up a mask that the caller named."""

from collections.abc import Collection
from typing import TypeAlias

from clipsel.files import StrPath
from clipsel.items import Modality
from clipsel.mask import Mask
from clipsel.predict.answers import Predictors, refusal
from clipsel.predict.predictor import Predictor
from clipsel.sources.dataset import Dataset

GivenMask: TypeAlias = Mask | StrPath


def mask_file(mask: GivenMask | None) -> StrPath | None:
    return None if isinstance(mask, Mask) else mask


def load_mask(given: GivenMask) -> Mask:
    return given if isinstance(given, Mask) else Mask.load(given)


def predictors_of(mask: Mask) -> Predictors:
    return {modality: Predictor.of_mask(mask, modality) for modality in mask.examples}


def answerable(dataset: Dataset, held: Collection[Modality]) -> Dataset:
    """Pictures or texts that have no selection become skips, and are not embedded."""
    return dataset.without({modality: refusal(modality, held) for modality in ("image", "text")})
