"""Makes a mask of tags: the selector, run on each tag against the rest, on shared folds."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from clipsel.errors import InputError
from clipsel.fit.calibration import tally_answers
from clipsel.fit.look_alikes import first_of_each, groups_by_class
from clipsel.fit.rules import TrainingSet
from clipsel.fit.selector import Fitter, Plan, Search, Split, check_size, sizes_to_try
from clipsel.fit.separation import mean_cosines
from clipsel.fit.tag_examples import TagExamples
from clipsel.fit.tag_moments import TagMoments
from clipsel.fit.validation import side_by_side, torch_alone
from clipsel.items import Vectors, plain_numbers
from clipsel.predict.tags import Curve, best_cut, even_log_probabilities
from clipsel.results import DIGITS
from clipsel.selection import AnySelection, LinearSelection
from clipsel.settings import Settings
from clipsel.tag_mask import Tag

_RULE = "discriminant"  # the regression is ten times slower, and ranks rare tags worse


class FittedTag(NamedTuple):
    tag: Tag
    probabilities: Vectors  # [N]: each example's, from the mask that was fitted without its fold
    separation: float | None


@torch_alone()
def fit_tags(
    tagged: TagExamples, settings: Settings, least_precisions: Mapping[str, float]
) -> list[FittedTag]:
    check_size(tagged.examples, settings)
    whole = _Training(tagged, torch.ones(len(tagged.folds), dtype=torch.bool), settings)
    folds = [_Fold(tagged, tagged.folds == number, settings) for number in tagged.folds.unique()]

    def fit(number: int, sizes: list[int]) -> FittedTag:
        least_precision = least_precisions.get(tagged.tags[number])
        return _fit_tag(tagged, number, sizes, whole, folds, least_precision)

    # The rest is no one class, so a tag may need as long a mask as many classes do.
    # A rare tag's few items often hide what a shorter mask costs. The commonest shows it best.
    sizes = sizes_to_try(tagged.examples.width, settings, is_short=False)
    commonest = fit(0, sizes)
    least_size = len(commonest.tag.selection.dimensions)
    longer = [size for size in sizes if size >= least_size] or sizes
    return [commonest, *side_by_side(partial(fit, sizes=longer), range(1, len(tagged.tags)))]


class _Training:
    """Some of the examples, with the moments that all tags share."""

    def __init__(self, tagged: TagExamples, kept: Tensor, settings: Settings) -> None:
        self.settings = settings
        self._tagged = tagged
        self._rows = tagged.examples.rows if kept.all() else tagged.examples.rows[kept]
        self._marks = tagged.marks[kept]
        self._moments = TagMoments(self._rows, self._marks)

    def fitter(self, number: int) -> Fitter:
        tag = self._tagged.tags[number]
        training = TrainingSet(
            modality=self._tagged.examples.modality,
            classes=[tag, f"not {tag}"],
            rows=self._rows,
            labels=_sides(self._marks, number),
            moments=self._moments.of(number),
            words=None,
        )
        return Fitter(training, self.settings)


class _Fold:
    def __init__(self, tagged: TagExamples, held_out: Tensor, settings: Settings) -> None:
        self.places = held_out.numpy()
        self._training = _Training(tagged, ~held_out, settings)
        self._rows = tagged.examples.rows[held_out]
        self._marks = tagged.marks[held_out]
        # Two rows of one group would raise the cosine within a side.
        self._unrelated = first_of_each(tagged.examples.fold_groups[held_out])

    def split(self, number: int) -> Split:
        labels = _sides(self._marks, number).numpy()
        return Split(self._training.fitter(number), self._rows.numpy(), labels, True)

    def log_odds(self, selection: LinearSelection) -> Vectors:  # [n]
        weights = np.zeros(self._rows.shape[1], np.float32)
        weights[selection.dimensions] = selection.weights
        return np.asarray(self._rows.numpy() @ weights + np.float32(selection.bias))

    def separation(self, number: int, selection: LinearSelection) -> float:
        """Give the mean cosine within the two sides less that between them, or NaN."""
        rows = self._rows[self._unrelated].index_select(1, torch.tensor(selection.dimensions))
        labels = _sides(self._marks[self._unrelated], number)
        within, between = mean_cosines(rows, labels, torch.ones(1, rows.shape[1]), 2)
        return float((within[0, 1] + within[1, 0]) / 2 - between[0, 1])


def _fit_tag(
    tagged: TagExamples,
    number: int,
    sizes: list[int],
    whole: _Training,
    folds: list[_Fold],
    least_precision: float | None,
) -> FittedTag:
    examples = tagged.examples
    search = Search([fold.split(number) for fold in folds])
    plan, _ = search.best_size(Plan(_RULE, 0, sizes[0]), sizes)
    plan = search.calibrated(plan)

    log_odds = np.empty(len(examples.rows), np.float32)
    separations = torch.empty(len(folds))
    for place, selection in enumerate(map(_linear, search.selections(plan))):
        log_odds[folds[place].places] = folds[place].log_odds(selection)
        separations[place] = folds[place].separation(number, selection)
    separation = separations.nanmean()

    sides = _sides(tagged.marks, number)
    group_counts = groups_by_class(examples.fold_groups, sides).numpy()
    held_out = tally_answers(even_log_probabilities(log_odds), sides.numpy(), group_counts)
    truth = tagged.marks[:, number].numpy()
    share = round(float(truth.mean()), DIGITS)
    probabilities = Curve(held_out, share).probabilities(log_odds)
    tag = Tag(
        tag=tagged.tags[number],
        share=share,
        cut=best_cut(probabilities, truth, least_precision),
        selection=_final_selection(whole.fitter(number), plan, whole.settings.threshold),
        held_out=held_out,
    )
    shown_separation = None if separation.isnan() else round(float(separation), DIGITS)
    return FittedTag(tag, probabilities, shown_separation)


def _final_selection(fitter: Fitter, plan: Plan, threshold: float | None) -> LinearSelection:
    best_score = float(fitter.scores.max())
    if best_score < (threshold or 0):
        raise InputError(
            f"no dimension of '{fitter.training.classes[0]}' reaches --threshold {threshold:g}: "
            f"the best scores {best_score:.4g}. Lower it, or use --k"
        )
    selection = _linear(fitter.fit(plan, fitter.best_first(plan)))
    return replace(
        selection,
        weights=plain_numbers(np.array(selection.weights)),
        scores=plain_numbers(fitter.scores.numpy()),
    )


def _sides(marks: Tensor, number: int) -> Tensor:
    """Number each row [N] 0 if it has this tag, and 1 if not."""
    return (~marks[:, number]).long()


def _linear(selection: AnySelection) -> LinearSelection:
    assert isinstance(selection, LinearSelection), "the discriminant of two classes is linear"
    return selection
