"""A mask and a linear rule for each pair of classes, chosen by held-out margins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import torch
from torch import Tensor

from clipsel.errors import InputError
from clipsel.fit.calibration import Calibration
from clipsel.fit.examples import Examples
from clipsel.fit.folds import Folds
from clipsel.fit.paths import PairDiscriminants, Paths, fit_paths
from clipsel.fit.ranking import all_pairs, completed, pair_scores, rank, sizes_at_threshold
from clipsel.fit.selector import CANDIDATE_SIZES, Choice
from clipsel.predict.pairs import Pairs
from clipsel.selection import LinearSelection
from clipsel.settings import FEW_CLASSES, Settings

_MOST_FOLDS = 8
_MOST_FOLDS_FOR_MANY_CLASSES = 5  # each fold costs a path for every pair
_MOST_REPEATS = 6  # of the whole cross-validation, for two classes: it steadies the figures
_REPEATED_VALUES = 2**22  # rows x dimensions x repeats
_POOLED_SIZES = (192, 256)  # a covariance pooled over several classes supports longer masks
_COVARIANCE_VALUES = 2**24  # of the training sets that are fitted at once
_MOST_PATH_WORK = 5 * 10**10  # pairs x size² x dimensions, for one training set


@dataclass(frozen=True)
class _Fit:
    paths: Paths
    centres: Tensor  # [C, D]


@dataclass(frozen=True)
class _Trial:
    fits: list[_Fit]  # one for each fold
    margins: Tensor  # [N, C, S + 1]: of each row, held out


class OneVsOne:
    def __init__(self, examples: Examples, settings: Settings, *, repeated: bool = True) -> None:
        self._examples, self._settings = examples, settings
        classes, width = len(examples.classes), examples.width
        self._pairs = all_pairs(classes)
        self._sizes, may_keep_all = _candidate_sizes(settings, width, classes)
        self._reference = len(self._sizes) if may_keep_all else len(self._sizes) - 1
        self._check_work(max(self._sizes))
        most = _MOST_FOLDS if classes <= FEW_CLASSES else _MOST_FOLDS_FOR_MANY_CLASSES
        folds = min(most, int(examples.group_counts.min()))
        affordable = _REPEATED_VALUES // (max(len(examples.rows), width) * width)
        count = max(1, min(_MOST_REPEATS, affordable)) if repeated and classes == 2 else 1
        self.repeats = [Folds.deal(examples, folds, settings.seed, n) for n in range(count)]
        self._trial = cache(self._trial_on)

    def choose(self) -> Choice:
        [fit] = self._fit([torch.ones(len(self._examples.rows), dtype=torch.bool)])
        calibrations = [
            Calibration.of(self._trial(folds).margins, self._examples.labels, self._reference)
            for folds in self.repeats
        ]
        return self._finish(fit, Calibration.mean(calibrations))

    def choose_in_folds(self, folds: Folds) -> Iterator[Choice]:
        trial = self._trial(folds)
        for held_out, fit in zip(folds.held_out, trial.fits, strict=True):
            margins, labels = trial.margins[~held_out], self._examples.labels[~held_out]
            yield self._finish(fit, Calibration.of(margins, labels, self._reference))

    def held_out_correct(self) -> Tensor:
        """Whether each row's class beat every rival, under the longest mask: [N] bool."""
        margins = self._trial(self.repeats[0]).margins[..., self._reference]
        return (margins > 0).sum(-1) == len(self._examples.classes) - 1

    def _trial_on(self, folds: Folds) -> _Trial:
        fits = list(self._fit([~held_out for held_out in folds.held_out]))
        margins = torch.empty(len(folds.fold), len(self._examples.classes), len(self._sizes) + 1)
        for held_out, fit in zip(folds.held_out, fits, strict=True):
            margins[held_out] = self._margins(fit.paths, held_out)
        return _Trial(fits, margins)

    def _fit(self, trainings: Sequence[Tensor]) -> Iterator[_Fit]:
        examples, settings = self._examples, self._settings
        step = max(1, _COVARIANCE_VALUES // examples.width**2)
        for start in range(0, len(trainings), step):
            sets, centres, rankings, sizes = [], [], [], []
            for training in trainings[start : start + step]:
                moments = examples.moments_of(training)
                sets.append(PairDiscriminants.of(moments, self._pairs, examples.words))
                centres.append(moments.means)
                sizes.append(torch.tensor(self._sizes).expand(len(self._pairs), -1))
                if settings.conditional:
                    continue
                rows, labels = examples.rows[training], examples.labels[training]
                scores = pair_scores(settings.metric, moments, rows, labels, self._pairs)
                rankings.append(rank(scores))
                if settings.threshold is not None:
                    final = bool(training.all())
                    sizes[-1] = sizes_at_threshold(scores, settings.threshold, final=final)[:, None]
                    self._check_work(int(sizes[-1].max()))
            paths = fit_paths(sets, torch.stack(sizes), torch.stack(rankings) if rankings else None)
            yield from map(_Fit, paths, centres)

    def _margins(self, paths: Paths, held_out: Tensor) -> Tensor:
        """Each held-out row's margin for its class against each rival: [n, C, S + 1]."""
        rows, labels = self._examples.rows[held_out], self._examples.labels[held_out]
        pairs = Pairs(len(self._examples.classes))
        weights, biases = paths.rules()
        margins = rows.new_empty(len(rows), pairs.classes, biases.shape[-1])
        for label, (own, side) in enumerate(zip(pairs.index, pairs.side, strict=True)):
            products = torch.einsum("nd,csd->ncs", rows[labels == label], weights[own])
            margins[labels == label] = (products + biases[own]) * torch.from_numpy(side)[:, None]
        return margins

    def _finish(self, fit: _Fit, calibration: Calibration) -> Choice:
        weights, biases = fit.paths.rules()
        slopes = calibration.slope().float()
        weights *= slopes[..., None]
        biases = (biases - calibration.threshold().float()) * slopes
        order = completed(fit.paths.order, fit.paths.full_weights.abs())

        def selections(sizes: Tensor) -> list[LinearSelection]:
            at = torch.arange(len(order)), sizes
            names = combinations(self._examples.classes, 2)
            columns = order, fit.paths.sizes[at], weights[at].gather(-1, order), biases[at]
            return [
                LinearSelection(
                    modality=self._examples.modality,
                    classes=classes,
                    dimensions=dimensions[:k].tolist(),
                    weights=ordered[:k].tolist(),
                    bias=float(bias),
                )
                for classes, dimensions, k, ordered, bias in zip(names, *columns, strict=True)
            ]

        chosen = calibration.smallest_adequate(self._reference, len(fit.centres) - 1)
        every = torch.full_like(chosen, -1)
        if self._settings.k == self._examples.width:
            chosen = every
        return Choice(selections(chosen), selections(every), fit.centres)

    def _check_work(self, size: int) -> None:
        width, pairs = self._examples.width, len(self._pairs)
        if pairs * size**2 * width > _MOST_PATH_WORK:
            raise InputError(
                f"{pairs:,} mask(s) of {size} among {width} dimensions would take too long: "
                "use --shared, or a smaller --k"
            )


def _candidate_sizes(settings: Settings, width: int, classes: int) -> tuple[list[int], bool]:
    """The sizes to walk to, and whether all dimensions are a candidate too."""
    if settings.threshold is not None:
        return [1], False  # each training set counts its own
    if settings.k == width:
        return [width if not settings.conditional and width <= 1024 else min(width, 128)], True
    if settings.k != "auto":
        return [settings.k], False
    pooled = 2 < classes <= FEW_CLASSES
    sizes = CANDIDATE_SIZES + _POOLED_SIZES if pooled else CANDIDATE_SIZES
    return [k for k in sizes if k <= width // 2] or [min(width, sizes[0])], pooled
