"""What the report plots: figures against the mask's size, and held-out rows of two classes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from clipsel.fit.contest import choose_selector
from clipsel.fit.examples import Examples
from clipsel.fit.figures import overall_figures
from clipsel.fit.validation import Validation, cross_validate
from clipsel.items import Flags, Vectors
from clipsel.predict.pairs import Pairs
from clipsel.predict.rules import masked_cosines
from clipsel.results.figures import Figures
from clipsel.results.score import Overall, PairResult
from clipsel.settings import Settings

# The most telling first: a large sample gets only as many as it can afford.
_PAIR_SIZES, _SHARED_SIZES = (32, 128, 8, 2), (32, 128, 8, 64, 256)
_LEAST_SIZES = 2
_LEAST_STEP = 1.3  # between the mask's own size and another
_MOST_WORK = 3e11  # about ten seconds of one core
_SHOWN_ROWS = 200  # of each class


class PairFold(NamedTuple):
    """Held-out rows [n, D] of two classes, and the mask [D] that was chosen without them."""

    first: Vectors
    second: Vectors
    mask: Flags


def sweep(
    examples: Examples, settings: Settings, overall: Overall, pairs: Sequence[PairResult]
) -> dict[int, Figures]:
    """What `score` would report with each `k`, on one dealing of the folds. Empty if too costly.

    A mask of one size has its own figures at that size.
    """
    own_sizes = {pair.k for pair in pairs}
    found: dict[int, Figures] = dict.fromkeys(own_sizes, overall) if len(own_sizes) == 1 else {}
    wanted = [
        k
        for k in (_SHARED_SIZES if overall.shared else _PAIR_SIZES)
        if k <= examples.width and all(max(k / own, own / k) > _LEAST_STEP for own in found)
    ]
    work = np.cumsum([_work(examples, k, shared=overall.shared) for k in wanted])
    sizes = wanted[: (work <= _MOST_WORK).sum()]
    if len(sizes) < min(_LEAST_SIZES, len(wanted)):
        return {}
    # A threshold cuts the plain ranking, so its curve follows that ranking too.
    settings = replace(settings, threshold=None, select="auto" if settings.conditional else "top")
    for k in sizes:
        selector = choose_selector(examples, replace(settings, k=k), repeated=False)
        figures = overall_figures(examples, cross_validate(examples, selector, settings.seed))
        found[k] = Figures(
            modality=overall.modality, classes=overall.classes, counts=overall.counts, **figures
        )
    return dict(sorted(found.items()))


def _work(examples: Examples, k: int, *, shared: bool) -> float:
    """Roughly the multiplications of one cross-validation. A clock would make pages differ."""
    (rows, width), classes = examples.rows.shape, len(examples.classes)
    one_fit = width**2 * (width + rows)
    if shared:
        return 72 * (one_fit + rows * classes * (width + classes))
    return 36 * (one_fit + 4 * math.comb(classes, 2) * k**2 * width)


def pair_folds(examples: Examples, validation: Validation, pair: Sequence[str]) -> list[PairFold]:
    labels = [examples.classes.index(name) for name in pair]
    most = math.ceil(_SHOWN_ROWS / len(validation.cosine_folds))
    random, found = np.random.default_rng(0), []
    for masks, held_out in validation.cosine_folds:
        sides = [held_out[examples.labels[held_out] == label].numpy() for label in labels]
        first, second = (examples.rows.numpy()[random.permutation(s)[:most]] for s in sides)
        own = Pairs(len(examples.classes)).index[*labels] if len(masks) > 1 else 0
        found.append(PairFold(first, second, masks[own].numpy() > 0))
    return found


def cosine_samples(folds: Sequence[PairFold]) -> dict[str, dict[str, list[float]]]:
    """Among each fold's rows: {before | after: {within | between: cosines}}."""
    found = {when: {"within": list[float](), "between": []} for when in ("before", "after")}
    for first, second, mask in folds:
        keep = mask[None].astype(np.float32)
        for when, used in (("before", np.ones_like(keep)), ("after", keep)):
            for side in (first, second):
                above = np.triu_indices(len(side), 1)
                found[when]["within"] += masked_cosines(side, side, used)[above].tolist()
            found[when]["between"] += masked_cosines(first, second, used).flatten().tolist()
    return found
