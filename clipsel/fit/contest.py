"""Which selector serves: the linear rule on pairs keeps its place unless clearly beaten."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from clipsel.errors import InputError
from clipsel.fit.class_rules import RULES
from clipsel.fit.examples import Examples
from clipsel.fit.folds import Folds
from clipsel.fit.one_vs_one import OneVsOne
from clipsel.fit.selector import Choice, Selector
from clipsel.fit.shared import Shared
from clipsel.predict.intervals import balanced_weights, sign_flip_p_value
from clipsel.settings import FEW_CLASSES, Settings

_CLEAR_GAIN = 0.04  # in balanced accuracy
_CLEAR_P_VALUE = 0.002


def choose_selector(examples: Examples, settings: Settings, *, repeated: bool = True) -> Selector:
    """`repeated`: deal the folds of two classes several times, for steadier figures."""
    if settings.k != "auto" and settings.k > examples.width:
        raise InputError(f"--k {settings.k} is more than the vectors' {examples.width} dimensions")
    classes = len(examples.classes)
    shared = classes > FEW_CLASSES if settings.shared is None else settings.shared
    if shared and classes > 2:
        return Shared(examples, settings, list(RULES))
    pairs = OneVsOne(examples, settings, repeated=repeated)
    if settings.shared is False or settings.rule == "cosine":
        return pairs
    return Contest(
        examples, pairs, Shared(examples, settings, ["regression", "spread"], pairs.repeats[0])
    )


class Contest:
    def __init__(self, examples: Examples, linear: OneVsOne, challenger: Shared) -> None:
        self._examples, self._linear, self._challenger = examples, linear, challenger
        self._everything = torch.ones(len(examples.rows), dtype=torch.bool)
        self.repeats = linear.repeats

    def choose(self) -> Choice:
        return self._challenger.choose() if self._is_beaten else self._linear.choose()

    def choose_in_folds(self, folds: Folds) -> Iterator[Choice]:
        for held_out, linear in zip(
            folds.held_out, self._linear.choose_in_folds(folds), strict=True
        ):
            training = ~held_out
            beaten = self._is_beaten and self._is_beaten_on(training)
            yield self._challenger.choose_from(training) if beaten else linear

    @cached_property
    def _is_beaten(self) -> bool:
        return self._is_beaten_on(self._everything)

    def _is_beaten_on(self, training: Tensor) -> bool:
        labels = self._examples.labels[training].numpy()
        weights = balanced_weights(labels)
        linear = self._linear.held_out_correct()[training].double().numpy()
        if weights @ linear > 1 - _CLEAR_GAIN:
            return False
        gains = self._challenger.held_out_correct(training)[training].double().numpy() - linear
        if weights @ gains < _CLEAR_GAIN:
            return False
        groups = self._examples.groups[training].numpy()
        return sign_flip_p_value(gains, labels, groups) < _CLEAR_P_VALUE
