"""Turns a stream of vectors into the answers that users get."""

import pickle
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from clipsel.errors import InputError
from clipsel.items import Batch, Flags, Indices, Item, Modality, Vectors
from clipsel.predict.predictor import Predictor
from clipsel.predict.shares import Shares, given_shares
from clipsel.predict.statistics import best_two
from clipsel.results import MOST_TABLE_CLASSES, UNDECIDED, UNRELATED, Answer, Estimate
from clipsel.settings import Settings

Predictors = Mapping[Modality, Predictor]

_LEAST_BATCH = 200  # to estimate the shares from
_SAMPLE_ROWS, _SAMPLE_VALUES = 20_000, 2**22  # for that estimate
_ROWS_IN_MEMORY = 20_000  # while they wait for it; later ones wait in a temporary file
_DIGITS = 6


class Scored(NamedTuple):
    """What the mask makes of some items, whatever else is in their batch."""

    items: Sequence[Item]
    log_probabilities: Vectors  # [N, C], as if the classes were even
    unrelated: Flags  # [N]
    cosines: Vectors | None  # [2, N, C]: before and after the mask


class Decided(NamedTuple):
    """The same items with their answers."""

    scored: Scored
    best_two: Indices  # [N, 2]: the nearest class and the runner-up
    probabilities: np.ndarray  # [N, 2]: of those
    said: Indices  # [N]: a place among the Answerer's names


class Answerer:
    """Answers items with one mask, at given shares of the classes or at those of the batch."""

    def __init__(
        self, predictors: Predictors, settings: Settings, learnt: Mapping[str, float] | None = None
    ) -> None:
        """`learnt` are the shares that the mask holds, if any."""
        self.predictors, self._settings = predictors, settings
        self.classes = list(next(iter(predictors.values())).classes)
        self.undecided, self.unrelated = len(self.classes), len(self.classes) + 1
        # A class may have one of these names, and must not share its answers.
        others = [f"({name})" if name in self.classes else name for name in (UNDECIDED, UNRELATED)]
        self.names = [*self.classes, *others]
        counts = [each.example_counts or [1] * len(self.classes) for each in predictors.values()]
        self._example_counts = np.min(counts, 0).astype(float)
        self._related = 0

        stored = [f"{name}={share}" for name, share in (learnt or {}).items()]
        wanted = settings.shares or (["even"] if settings.force_choice else stored or ["auto"])
        if settings.force_choice and wanted != ["even"]:
            raise InputError("--force-choice takes the classes to be even: leave out --shares")
        is_calibrated = all(each.example_counts for each in predictors.values())
        self._estimates = wanted == ["auto"] and is_calibrated
        self.shares: Shares | None = None
        if wanted not in (["auto"], ["even"]):
            self.shares = Shares(given_shares(wanted, self.classes), self._example_counts)

    def score(self, batch: Batch, *, with_cosines: bool = False) -> Scored:
        shape = len(batch.items), len(self.classes)
        log_probabilities, unrelated = np.empty(shape, np.float32), np.zeros(shape[0], bool)
        with_cosines &= len(self.classes) <= MOST_TABLE_CLASSES
        cosines = np.empty((2, *shape), np.float32) if with_cosines else None
        for rows in batch.rows_by("modality").values():
            own = slice(None) if len(rows) == shape[0] else rows  # a slice saves a copy
            predictor, vectors = self.predictor_of(batch.items[rows[0]]), batch.vectors[own]
            log_probabilities[own] = predictor.log_probabilities(vectors, self._settings.rule)
            if not self._settings.force_choice:
                unrelated[own] = predictor.is_unrelated(vectors)
            if cosines is not None:
                cosines[:, own] = predictor.cosines(vectors, log_probabilities[own])
        return Scored(batch.items, log_probabilities, unrelated, cosines)

    def predictor_of(self, item: Item) -> Predictor:
        if (held := answering_modality(item.modality, self.predictors)) is None:
            raise InputError(f"{item.name}: {refusal(item.modality, self.predictors)}")
        return self.predictors[held]

    def decide_all(self, stream: Iterable[Scored]) -> Iterator[Decided]:
        """Answer a whole batch. Where its shares are estimated, all answers wait for its end."""
        return map(self.decide, self._after_estimate(stream) if self._estimates else stream)

    def decide(self, scored: Scored) -> Decided:
        """The shares can make an item undecided, but never hand it to another class."""
        best, adjusted = best_two(scored.log_probabilities), scored.log_probabilities
        if self.shares is not None:
            adjusted = self.shares.adjusted(adjusted)
        probabilities = _rounded(np.exp(np.take_along_axis(adjusted, best, 1)))
        is_sure = probabilities[:, 0] >= (self._settings.min_probability or 0)
        said = np.where(is_sure & (adjusted.argmax(1) == best[:, 0]), best[:, 0], self.undecided)
        said[scored.unrelated] = self.unrelated
        return Decided(scored, best, probabilities, said)

    def answers(self, decided: Decided) -> list[Answer]:
        items, _, _, cosines = decided.scored
        names = np.array(self.names, object)
        before = after = [dict[str, float]() for _ in items]
        if cosines is not None:
            before, after = (_by_class(each, self.classes) for each in cosines)
        return list(
            map(
                Answer,
                [item.name for item in items],
                names[decided.said].tolist(),
                names[decided.best_two[:, 0]].tolist(),
                decided.probabilities[:, 0].tolist(),
                names[decided.best_two[:, 1]].tolist(),
                decided.probabilities[:, 1].tolist(),
                before,
                after,
                [item.text for item in items],
            )
        )

    def named_shares(self) -> dict[str, float] | None:
        if self.shares is None:
            return None
        return dict(zip(self.classes, self.shares.values.round(_DIGITS).tolist(), strict=True))

    def estimated_counts(self) -> dict[str, Estimate] | None:
        """Give each class's count among the items that are not unrelated."""
        if self.shares is None or self.shares.intervals is None:
            return None
        counts = np.column_stack([self.shares.values, self.shares.intervals]) * self._related
        table = zip(self.classes, counts.round().astype(int).tolist(), strict=True)
        return {name: Estimate(count, (low, high)) for name, (count, low, high) in table}

    def _after_estimate(self, stream: Iterable[Scored]) -> Iterator[Scored]:
        room = min(_SAMPLE_ROWS, _SAMPLE_VALUES // len(self.classes))
        sample, keys = np.zeros((0, len(self.classes)), np.float32), np.zeros(0)
        random = np.random.default_rng(self._settings.seed)
        in_memory, spooled, rows = list[Scored](), 0, 0
        with tempfile.TemporaryFile() as spool:
            for scored in stream:
                if rows < _ROWS_IN_MEMORY:
                    in_memory.append(scored)
                else:
                    # Tuples pickle several times as fast as items do.
                    pickle.dump((list(map(astuple, scored.items)), *scored[1:]), spool)
                    spooled += 1
                rows += len(scored.items)
                related = scored.log_probabilities[~scored.unrelated]
                self._related += len(related)
                keys = np.concatenate([keys, random.random(len(related))])
                kept = np.argsort(keys)[:room]  # the lowest keys are a sample of the whole stream
                sample, keys = np.concatenate([sample, related])[kept], keys[kept]
            if rows >= _LEAST_BATCH and 2 * self._related >= _LEAST_BATCH:
                self.shares = Shares.estimated(sample, self._example_counts)
            yield from in_memory
            spool.seek(0)
            for items, *arrays in (pickle.load(spool) for _ in range(spooled)):
                yield Scored(list(starmap(Item, items)), *arrays)


def answering_modality(query: str, held: Collection[Modality]) -> Modality | None:
    """A bare vector does not say what it is, so it goes to the only selection there is."""
    if query == "vector" and len(held) == 1:
        return next(iter(held))
    return next((modality for modality in held if modality == query), None)


def refusal(query: str, held: Collection[Modality]) -> str | None:
    """Say why a query of this modality cannot be answered."""
    if answering_modality(query, held):
        return None
    hint = {
        "vector": "say which these are with --modality",
        "image": "score pictures as well, which takes a CLIP model and not --model text",
        "text": "score texts as well",
    }[query]
    if "vector" in held:
        hint = "say what the vectors are with --modality and --model when you score them"
    return f"no selection for {query} queries, only for {' and '.join(held)}: {hint}"


def _by_class(cosines: Vectors, classes: Sequence[str]) -> list[dict[str, float]]:
    return [dict(zip(classes, row, strict=True)) for row in _rounded(cosines).tolist()]


def _rounded(values: Vectors) -> np.ndarray:
    return values.astype(float).round(_DIGITS)
