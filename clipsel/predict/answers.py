"""Predictions as the answers that users get."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from clipsel.errors import InputError
from clipsel.items import Batch, Modality, Vectors, split
from clipsel.predict.predictor import Prediction, Predictor
from clipsel.results.comparison import UNDECIDED, UNRELATED, Answer
from clipsel.results.figures import MOST_TABLE_CLASSES
from clipsel.settings import Rule, Settings

Predictors = Mapping[Modality, Predictor]

_DIGITS = 6


class Predicted(NamedTuple):
    """Some rows of a batch, all of one modality."""

    rows: Sequence[int]
    batch: Batch
    predictor: Predictor
    prediction: Prediction


def answering_modality(query: str, held: Collection[Modality]) -> Modality | None:
    """A bare vector does not say what it is, so it goes to the only selection there is."""
    if query == "vector" and len(held) == 1:
        return next(iter(held))
    return next((modality for modality in held if modality == query), None)


def refusal(query: str, held: Collection[Modality]) -> str | None:
    """Why a query of this modality cannot be answered."""
    if answering_modality(query, held):
        return None
    if "vector" in held:
        hint = "say what the vectors are with --modality and --model when you score them"
    elif query == "vector":
        hint = "say which these are with --modality"
    else:
        hint = f"score {query} examples as well"
    return f"no selection for {query} queries, only for {' and '.join(held)}: {hint}"


def predict_batch(batch: Batch, predictors: Predictors, rule: Rule) -> Iterator[Predicted]:
    for modality, own in batch.rows_by("modality").items():
        if (held := answering_modality(modality, predictors)) is None:
            raise InputError(f"{batch.items[own[0]].name}: {refusal(modality, predictors)}")
        predictor = predictors[held]
        for rows in split(own, predictor.rows_at_once):
            part = batch if len(rows) == len(batch.items) else batch.take(rows)
            yield Predicted(rows, part, predictor, predictor.predict(part.vectors, rule))


def answers_of(predicted: Predicted, settings: Settings) -> list[Answer]:
    _, batch, predictor, prediction = predicted
    names = np.array(predictor.classes, object)
    best_two = np.stack([prediction.nearest, prediction.runner_up], 1)
    probabilities = _rounded(np.exp(np.take_along_axis(prediction.log_probabilities, best_two, 1)))
    said = names[prediction.nearest]
    said[probabilities[:, 0] < (settings.min_probability or 0)] = UNDECIDED
    if not settings.force_choice:
        said[prediction.unrelated] = UNRELATED
    before = after = [dict[str, float]() for _ in said]
    if len(names) <= MOST_TABLE_CLASSES:
        cosines = predictor.cosines(batch.vectors, prediction)
        before, after = (_by_class(each, predictor.classes) for each in cosines)
    return list(
        map(
            Answer,
            [item.name for item in batch.items],
            said.tolist(),
            names[prediction.nearest].tolist(),
            probabilities[:, 0].tolist(),
            names[prediction.runner_up].tolist(),
            probabilities[:, 1].tolist(),
            before,
            after,
            [item.text for item in batch.items],
        )
    )


def _by_class(cosines: Vectors, classes: Sequence[str]) -> list[dict[str, float]]:
    return [dict(zip(classes, row, strict=True)) for row in _rounded(cosines).tolist()]


def _rounded(values: Vectors) -> np.ndarray:
    return values.astype(float).round(_DIGITS)
