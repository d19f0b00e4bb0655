"""Makes a mask from examples."""

from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from clipsel.errors import InputError
from clipsel.fit.examples import Examples
from clipsel.fit.selector import Fitter, Plan, Tuning, tune
from clipsel.fit.validation import torch_alone
from clipsel.items import ModelId, plain_numbers
from clipsel.mask import Centred, Mask, Summary, Whitened
from clipsel.predict.novelty import Radii, WhitenedCosine, origin_among
from clipsel.predict.predictor import Predictor
from clipsel.selection import AnySelection
from clipsel.settings import LEAST_EXAMPLES, Settings

_NOVELTY_FOLDS = 4  # the bound must hold for unseen rows
_TYPICAL_TEMPERATURE = 2.0  # of the regression, where no held-out row can calibrate it


@torch_alone()
def fit_mask(
    examples: Examples, settings: Settings, model: ModelId | None, *, with_curve: bool = False
) -> tuple[Mask, Tuning]:
    """Make the mask of one modality, and also give the choices behind it."""
    tuning = tune(examples, settings, with_curve=with_curve)
    selections = []
    for fitter, plan in Fitter(examples.training, settings).for_each(tuning.plans):
        best_score = float(fitter.scores.max())
        if best_score < (settings.threshold or 0):
            raise InputError(
                f"no dimension reaches --threshold {settings.threshold:g}: the best "
                f"scores {best_score:.4g}. Lower it, or use --k"
            )
        selection = fitter.fit(plan, fitter.best_first(plan))
        selections.append(_as_stored(replace(selection, scores=fitter.scores.tolist())))

    def by_class(values: list[Any]) -> dict[str, Any]:
        return dict(zip(examples.classes, values, strict=True))

    moments = examples.training.moments
    summary = Summary(
        counts=by_class(moments.counts.long().tolist()),
        means=by_class(plain_numbers(moments.means.numpy())),
        radii=by_class(plain_numbers(_radii(examples).radii)),
        held_out=tuning.held_out,
        **_cosine_bound(examples, settings.seed),
    )
    mask = Mask(
        model=model,
        width=examples.width,
        classes=list(examples.classes),
        metric=settings.metric,
        selections=selections,
        examples={examples.modality: summary},
    )
    return mask, tuning


def fit_few(examples: Examples, settings: Settings) -> Predictor:
    """Answer from classes too small to hold examples out: on all dimensions, uncalibrated."""
    classes = examples.classes
    novelty = _radii(examples)
    if examples.words is None:
        return Predictor.of_centres(classes, examples.modality, novelty.centres, [novelty])
    plan = Plan("regression", 1, examples.width, temperature=_TYPICAL_TEMPERATURE)
    selection = Fitter(examples.training, settings).fit(plan)
    return Predictor.of(classes, novelty.centres, [selection], [novelty])


def _radii(examples: Examples) -> Radii:
    groups = examples.groups_from(LEAST_EXAMPLES)  # fewer would make the radius far too wide
    return Radii.around(examples.rows.numpy(), examples.labels.numpy(), groups.numpy())


def _cosine_bound(examples: Examples, seed: int) -> dict[str, Any]:
    """Give the Summary's field for the whitened cosine, if there are enough examples for one."""
    folds = examples.split(_NOVELTY_FOLDS, seed).numpy()
    origin = origin_among(examples.training.moments.means.numpy())
    found = WhitenedCosine.around(examples.rows.numpy(), examples.labels.numpy(), folds, origin)
    if found is None:
        return {}
    axes = np.array(plain_numbers(found.axes), np.float32)
    least_cosine = round(found.least_cosine, 6)
    if origin is None:
        return {"whitened": Whitened(axes, least_cosine)}
    return {"centred": Centred(axes, least_cosine, np.array(plain_numbers(origin), np.float32))}


def _as_stored(selection: AnySelection) -> AnySelection:
    """Round the numbers as in the file, so that the mask answers alike once it is saved."""
    rounded = {}
    for name, value in asdict(selection).items():
        numbers = np.asarray(value)
        if numbers.dtype.kind == "f":
            stored = plain_numbers(numbers)
            rounded[name] = np.float32(stored) if isinstance(value, np.ndarray) else stored
    return replace(selection, **rounded)
