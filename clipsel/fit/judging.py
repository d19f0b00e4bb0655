"""The one call that makes a mask of some examples and says how well it does."""

from typing import NamedTuple

from msgspec.structs import replace

from clipsel.fit.examples import Examples
from clipsel.fit.masks import fit_mask
from clipsel.fit.summary import Assessment
from clipsel.items import ModelId
from clipsel.log import RunLog
from clipsel.mask import Mask
from clipsel.predict.statistics import Floats
from clipsel.results import Overall, Shorter
from clipsel.settings import Settings

_MOST_COST = 0.02  # in accuracy: large sets show even half a point, which a short mask is worth


class Judged(NamedTuple):
    mask: Mask
    overall: Overall
    assessment: Assessment


def fit_and_judge(
    examples: Examples,
    settings: Settings,
    model: ModelId | None,
    log: RunLog,
    *,
    shares: Floats | None = None,
    with_curve: bool = False,
) -> Judged:
    """Make the mask of one modality. It keeps any `shares` [C], and its figures are at those.

    A size that was left to the selector is given up if the figures show that it costs much.
    """

    def attempt(settings: Settings) -> Judged:
        log.begin("Selecting dimensions")
        mask, tuning = fit_mask(examples, settings, model, with_curve=with_curve)
        log.begin("Cross-validating")
        assessment = Assessment(examples, settings, tuning, mask.selections, shares)
        overall = assessment.overall()
        return Judged(replace(mask, shares=overall.shares), overall, assessment)

    judged = attempt(settings)
    is_size_open = settings.k == "auto" and settings.threshold is None
    if judged.overall.verdict != "hurts" or not is_size_open or len(judged.mask.selections) > 1:
        return judged
    cost = judged.overall.unmasked_accuracy(settings.rule) - judged.overall.accuracy(settings.rule)
    if cost <= _MOST_COST:
        return judged
    shorter = Shorter(len(judged.mask.selections[0].dimensions), round(cost, 4))
    whole = attempt(replace(settings, k=examples.width))
    return whole._replace(overall=replace(whole.overall, shorter=shorter))
