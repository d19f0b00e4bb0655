"""What the report plots: figures against the mask's size, and held-out cosines."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from clipsel.fit.contest import choose_selector
from clipsel.fit.examples import Examples
from clipsel.fit.figures import overall_figures
from clipsel.fit.summary import Sample
from clipsel.fit.validation import Validation, cross_validate
from clipsel.predict.pairs import Pairs
from clipsel.predict.rules import masked_cosines
from clipsel.results.figures import Figures
from clipsel.settings import FEW_CLASSES, Settings

_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_SIZES_FOR_MANY_CLASSES = (16, 32, 64, 128)
_SHOWN_ROWS = 60  # of each fold and class


def sweep(sample: Sample, settings: Settings) -> dict[int, Figures]:
    """The figures of all the classes, as `score` would report them with each `k`."""
    examples, found = sample.examples, {}
    sizes = _SIZES if len(examples.classes) <= FEW_CLASSES else _SIZES_FOR_MANY_CLASSES
    for k in [k for k in sizes if k <= examples.width] or [examples.width]:
        selector = choose_selector(examples, replace(settings, k=k, threshold=None), repeated=False)
        figures = overall_figures(examples, cross_validate(examples, selector, settings.seed))
        names = list(examples.classes)
        found[k] = Figures(
            modality=examples.modality, classes=names, counts=sample.counts, **figures
        )
    return found


def cosine_samples(
    examples: Examples, validation: Validation, pair: Sequence[str]
) -> dict[str, dict[str, list[float]]]:
    """Between held-out rows of two classes: {before | after: {within | between: cosines}}."""
    first, second = map(examples.classes.index, pair)
    found = {when: {"within": list[float](), "between": []} for when in ("before", "after")}
    for masks, held_out in validation.cosine_folds:
        rows, labels = examples.rows[held_out].numpy(), examples.labels[held_out].numpy()
        a, b = (rows[labels == label][:_SHOWN_ROWS] for label in (first, second))
        own = Pairs(len(examples.classes)).index[first, second] if len(masks) > 1 else 0
        keep = masks[own, None].numpy()
        for when, mask in (("before", np.ones_like(keep)), ("after", keep)):
            for side in (a, b):
                above = np.triu_indices(len(side), 1)
                found[when]["within"] += masked_cosines(side, side, mask)[above].tolist()
            found[when]["between"] += masked_cosines(a, b, mask).flatten().tolist()
    return found
