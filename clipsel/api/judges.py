"""The three grounds for an answer: a mask, examples, or label words alone."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import cast

from clipsel.analysis.deciding import Decider
from clipsel.api.labels import word_vectors
from clipsel.api.space import Space
from clipsel.errors import InputError
from clipsel.items import MODALITIES, Modality
from clipsel.log import Log
from clipsel.mask import Mask
from clipsel.results import Basis
from clipsel.settings import MAX_CLASSES, Settings
from clipsel.sources.dataset import Dataset

_log = logging.getLogger(__name__)


@dataclass
class Judge:
    classes: list[str]
    modalities: Collection[Modality]
    basis: Basis
    _make: Callable[[Modality], Decider] = field(repr=False)

    def __post_init__(self) -> None:
        self._make = cache(self._make)

    def refusal(self, query: str) -> str | None:
        """Why a query of this modality cannot be answered."""
        if answering_modality(query, self.modalities):
            return None
        held = " and ".join(self.modalities)
        hint = (
            "say what the vectors are with --modality and --model when you score them"
            if "vector" in self.modalities
            else "say which these are with --modality"
            if query == "vector"
            else f"score {query} examples as well"
        )
        return f"no selection for {query} queries, only for {held}: {hint}"

    def decider(self, query: str) -> Decider:
        return self._make(cast(Modality, answering_modality(query, self.modalities)))


def answering_modality(query: str, held: Collection[Modality]) -> Modality | None:
    """A bare vector does not say what it is, so it goes to the only selection there is."""
    if query == "vector" and len(held) == 1:
        return next(iter(held))
    return next((modality for modality in held if modality == query), None)


def judge_by_mask(mask: Mask) -> Judge:
    return Judge(mask.classes, mask.examples, "mask", lambda kind: Decider.of_mask(mask, kind))


def judge_by_labels(labels: Sequence[str], space: Space) -> Judge:
    split = [label.partition("=") for label in labels]
    classes, words = [name for name, _, _ in split], [words or name for name, _, words in split]
    if not 2 <= len(set(classes)) == len(classes) <= MAX_CLASSES:
        raise InputError(f"give 2 to {MAX_CLASSES} different --label words, one for each class")

    def make(modality: Modality) -> Decider:
        return Decider.of_centres(word_vectors(words, modality, space))

    return Judge(classes, MODALITIES, "labels", make)


def judge_by_examples(
    sources: Dataset, labels: Sequence[str], queries: Dataset, settings: Settings, log: Log
) -> tuple[Judge, Space]:
    from clipsel.analysis.study import TooFewExamples, guide_weights
    from clipsel.api.examples import Gathered

    gathered = Gathered.of(
        sources, labels, 1, queries.origins, queries.needs_encoder, settings, log
    )
    classes = gathered.classes

    def make(modality: Modality) -> Decider:
        try:
            return Decider.of_mask(gathered.mask([gathered.study(modality)]), modality)
        except TooFewExamples as error:
            _log.warning("Using all dimensions, with no mask: %s.", error)
        judge.basis, tally = "few examples", gathered.tallies[modality]
        centres = tally.moments(classes).classes.mean.float().numpy()
        decider = Decider.of_centres(centres)
        words = gathered.word_vectors(modality)
        return decider if words is None else decider.turned_to(guide_weights(tally, classes, words))

    judge = Judge(classes, gathered.tallies, "mask", make)
    return judge, gathered.space
