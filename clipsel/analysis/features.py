"""One list of features for any labelled matrix, not only for unit vectors."""

from contextlib import suppress
from itertools import zip_longest

import numpy as np
import torch
from numpy.typing import NDArray

from clipsel.analysis.fitting import CANDIDATE_SIZES
from clipsel.analysis.moments import ClassMoments
from clipsel.analysis.rules import Pairs
from clipsel.analysis.selection import Problem, fit_paths, rank, score_dimensions
from clipsel.analysis.study import Study, TooFewExamples
from clipsel.analysis.tally import Tally
from clipsel.items import Batch, Item, Vectors
from clipsel.settings import Settings

_UNIT_TOLERANCE = 0.01


def select_features(
    matrix: NDArray[np.float64], labels: NDArray[np.intp], settings: Settings
) -> tuple[list[int], NDArray[np.float64]]:
    """The kept features of matrix [N, D], best first, and every feature's mean score."""
    pairs, width = Pairs(int(labels.max()) + 1), matrix.shape[1]
    by_class = _by_class(matrix, labels)
    scores = score_dimensions(settings.metric, ClassMoments.of(by_class), by_class, pairs)
    if np.abs(np.linalg.norm(matrix, axis=1) - 1).max() > _UNIT_TOLERANCE:
        # The priors take all features to share one scale, as an embedding's do.
        spread = matrix.std(0)
        matrix = (matrix - matrix.mean(0)) / np.where(spread > 0, spread, 1) / width**0.5
    rows = np.ascontiguousarray(matrix, np.float32)

    orders, k = None, settings.k
    if settings.threshold is not None:
        orders = [rank(each)[: int((each >= settings.threshold).sum())].tolist() for each in scores]
    elif k == "auto":
        with suppress(TooFewExamples):
            orders = _cross_validated(rows, labels, settings)
    limit = None
    if orders is None:
        limit = min(CANDIDATE_SIZES[0] if k == "auto" else k, width)
        orders = (
            _conditional(rows, labels, limit) if settings.conditional else rank(scores).tolist()
        )
    in_turns = [each for turn in zip_longest(*orders) for each in turn if each is not None]
    return list(dict.fromkeys(in_turns))[:limit], scores.mean(0).numpy()


def _cross_validated(
    rows: Vectors, labels: NDArray[np.intp], settings: Settings
) -> list[list[int]]:
    tally, classes = Tally(settings.seed), [str(label) for label in range(labels.max() + 1)]
    tally.add(Batch([Item("", classes[label], "vector") for label in labels], rows))
    return Study.of(tally, classes, settings, None).dimensions()


def _conditional(rows: Vectors, labels: NDArray[np.intp], k: int) -> list[list[int]]:
    pairs = Pairs(int(labels.max()) + 1)
    problem = Problem.of(ClassMoments.of(_by_class(rows, labels)), pairs, None)
    [paths] = fit_paths([problem], pairs, torch.full((1, len(pairs), 1), k), None)
    return list(paths.order.tolist())


def _by_class(rows: NDArray[np.floating], labels: NDArray[np.intp]) -> list[torch.Tensor]:
    return [torch.from_numpy(rows[labels == label]) for label in range(labels.max() + 1)]
