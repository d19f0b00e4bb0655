"""Reads how common the classes are said to be, and decides an answer at such shares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clipsel.errors import InputError
from clipsel.items import Flags, Indices, Vectors
from clipsel.predict.statistics import Floats, best_two

AUTO = ["auto"]
_REAL_CHANCE = 0.1  # under this, a look at an undecided item would nearly always be wasted
_ROUNDING = 0.02  # shares that people type, such as 0.33 three times, may miss 1 by this much


class Choice(NamedTuple):
    """What each of N items would be answered."""

    best_two: Indices  # [N, 2]: the class in question, and the runner-up
    probabilities: Vectors  # [N, 2]: of those
    is_decided: Flags  # [N]: the first of them is the answer


def choose(even: Vectors, at_shares: Vectors, least_probability: Floats | float = 0) -> Choice:
    """Answer items from their log-probabilities [N, C], among even classes and at the shares.

    The nearest class is the answer if it is also the likeliest. If not, the item is undecided
    while the nearest keeps a real chance, and otherwise gets the likeliest.
    """
    rows = np.arange(len(even))
    pairs = best_two(even)
    nearest = pairs[:, 0].copy()
    likeliest = nearest if at_shares is even else at_shares.argmax(1)
    is_contested = likeliest != nearest
    has_chance = np.exp(at_shares[rows, nearest]) >= _REAL_CHANCE
    is_sure = np.exp(at_shares[rows, likeliest]) >= least_probability
    is_decided = is_sure & ~(is_contested & has_chance)

    pairs[is_contested, 1] = likeliest[is_contested]
    is_handed_over = is_contested & is_decided
    pairs[is_handed_over] = pairs[is_handed_over, ::-1]
    return Choice(pairs, np.exp(np.take_along_axis(at_shares, pairs, 1)), is_decided)


def given_shares(
    entries: Sequence[str] | None, classes: Sequence[str], example_counts: Floats | None
) -> Floats | None:
    """Read --shares. Classes without a CLASS=X divide what is left evenly. None means even."""
    if not entries or entries in (AUTO, ["even"]):
        return None
    if entries == ["examples"]:
        if example_counts is None:
            raise InputError("--shares examples needs a mask's examples: give --shares CLASS=X")
        return np.asarray(example_counts / example_counts.sum())
    if any("=" not in entry for entry in entries):
        raise InputError("give --shares as auto, even, examples or CLASS=X, such as metal=0.03")
    given = by_class(entries, classes, "--shares")
    left = 1 - sum(given.values())
    others = len(classes) - len(given)
    adds_up = left > 0 if others else abs(left) <= _ROUNDING
    if min(given.values()) == 0 or not adds_up:
        raise InputError("--shares must leave each class more than 0, and add up to 1 in all")
    values = np.array([given.get(name, left / max(1, others)) for name in classes])
    return np.asarray(values / values.sum())


def by_class(entries: Sequence[str], classes: Sequence[str], flag: str) -> dict[str | None, float]:
    """Read [CLASS=]X entries, with X from 0 to 1. One that names no class has the key None."""
    found: dict[str | None, float] = {}
    for entry in entries:
        name, equals, number = entry.rpartition("=")
        try:
            value = float(number)
        except ValueError:
            value = -1
        if not 0 <= value <= 1:
            raise InputError(f"{flag} {entry}: give a share from 0 to 1, as in {classes[0]}=0.9")
        if equals and name not in classes:
            raise InputError(f"{flag} {entry}: the classes are {', '.join(classes[:20])}")
        if found.setdefault(name if equals else None, value) != value:
            raise InputError(f"{flag} {entry} contradicts an earlier one: give only one of them")
    return found
