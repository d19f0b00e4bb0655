"""How often a guess is wrong, by how sure it is, as the held-out answers show.

The questions favour doubtful items, so the plain share of right answers is too low. But they are
chosen without regard to the truth, so they do show the rate of errors at each level of doubt.
"""

from dataclasses import dataclass

import numpy as np

from clipsel.finding.pile import Floats
from clipsel.items import Flags, Indices
from clipsel.results import Estimate

_CURVES = 4000  # drawn from the prior, and then again by their likelihood
_BANDS = 50  # of doubt, each with one rate
_TAIL = 0.025  # beyond each end of an interval


@dataclass(frozen=True)
class ErrorCurves:
    """Equally likely curves. An item's doubt is the share of the pile that is surer: 0 to 1."""

    rates: Floats  # [curves, bands]

    def chances(self, doubts: Floats) -> Floats:
        """Give the probability that each guess is right."""
        return np.asarray(1 - self.rates.mean(axis=0)[_bands_of(doubts)])

    def accuracy(self, doubts: Floats, copies: Indices, checked: int) -> Estimate:
        """Estimate the share that is right, of some guesses' copies and of the checked items."""
        bands = _bands_of(doubts)
        sizes = np.bincount(bands, weights=copies, minlength=_BANDS)
        # Copies are right or wrong together.
        squares = np.bincount(bands, weights=copies.astype(float) ** 2, minlength=_BANDS)
        independent = np.ceil(sizes**2 / squares.clip(min=1))
        drawn = np.random.default_rng(0).binomial(independent.astype(int), self.rates)
        wrong = drawn @ (sizes / independent.clip(min=1))
        shares = 1 - wrong / (sizes.sum() + checked)
        low, middle, high = np.quantile(shares, [_TAIL, 0.5, 1 - _TAIL]).round(4).tolist()
        return Estimate(middle, (low, high))


def fit_error_curves(doubts: Floats, is_right: Flags) -> ErrorCurves:
    """Weigh curves that rise from the surest item to the least sure one by these outcomes."""
    random = np.random.default_rng(0)
    at_least_sure = random.uniform(0, 1, (_CURVES, 1))
    at_surest = at_least_sure * random.beta(0.25, 0.8, (_CURVES, 1))  # mostly far lower
    steepness = random.lognormal(1, 1.5, (_CURVES, 1))  # 0.5 in a hopeless pile, 20 in an easy one
    # A question lies far from all other labels, so held out it is harder than its doubt says.
    # Its errors match those of other items at its doubt to a power of about 0.6.
    hardness = random.uniform(0.3, 1.1, (_CURVES, 1))

    def rates_at(doubts: Floats) -> Floats:
        rates = at_surest + (at_least_sure - at_surest) * doubts**steepness
        return np.asarray(rates.clip(1e-4, 1 - 1e-4))

    middles = (np.arange(_BANDS) + 0.5) / _BANDS
    held_rates = rates_at(middles**hardness)
    bands = _bands_of(doubts)
    right = np.bincount(bands[is_right], minlength=_BANDS)
    wrong = np.bincount(bands[~is_right], minlength=_BANDS)
    log_likelihoods = np.log(held_rates) @ wrong + np.log1p(-held_rates) @ right
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    drawn = random.choice(_CURVES, _CURVES, p=weights / weights.sum())
    return ErrorCurves(rates_at(middles)[drawn])


def doubts_among(margins: Floats, all_margins: Floats) -> Floats:
    """Give the share of `all_margins` that is above each margin. Equal ones count half."""
    ordered = np.sort(all_margins)
    below = np.searchsorted(ordered, margins, "left") + np.searchsorted(ordered, margins, "right")
    return np.asarray(1 - below / (2 * max(len(ordered), 1)))


def _bands_of(doubts: Floats) -> Indices:
    return np.asarray((doubts * _BANDS).astype(np.intp).clip(max=_BANDS - 1))
