"""The one path from a vector to the answer that users get.

An item's answer depends on the item and the mask alone, unless --shares auto is given. Its batch
can only lower its probability.
"""

import logging
import pickle
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from clipsel.errors import InputError, temporary_space
from clipsel.items import Batch, Flags, Indices, Item, Modality, Vectors
from clipsel.predict.census import Census, ShareEstimate
from clipsel.predict.predictor import Predictor
from clipsel.predict.shares import AUTO, choose, given_shares
from clipsel.predict.statistics import Floats
from clipsel.results import (
    DIGITS,
    MOST_TABLE_CLASSES,
    UNDECIDED,
    UNRELATED,
    Answer,
    Estimate,
    RareClass,
)
from clipsel.settings import Settings

Predictors = Mapping[Modality, Predictor]

_ROWS_IN_MEMORY = 20_000  # a few MB; later ones wait for the batch's end in a temporary file
_WIDEST_INTERVAL = 0.5  # of the batch: a wider one leaves open whether a class is rare or common
_LAYERS = "layers"  # beside the modalities, as the name of a selection

_notes = logging.getLogger(__name__)


class Scored(NamedTuple):
    """What the mask makes of some items, whatever else is in their batch."""

    items: Sequence[Item]
    log_probabilities: Vectors  # [N, C], as if the classes were even
    unrelated: Flags  # [N]
    cosines: Vectors | None  # [2, N, C]: before and after the mask
    rows: dict[str, Indices | slice]  # by the selection that answers them


class Decided(NamedTuple):
    """The same items with their answers."""

    scored: Scored
    nearest: Indices  # [N]: the likeliest among even classes
    best_two: Indices  # [N, 2]: the answer, or the nearest class if there is none; the runner-up
    probabilities: Floats  # [N, 2]: of those
    said: Indices  # [N]: a place among the Answerer's names


class Answerer:
    """Answers items with one mask."""

    def __init__(
        self,
        predictors: Predictors,
        settings: Settings,
        stored_shares: Mapping[str, float] | None = None,
        *,
        layers: Predictor | None = None,
        sees_batch: bool = True,
    ) -> None:
        """`layers` answers pictures, which then come as its rows, in batches of their own.

        Without `sees_batch`, each answer is given at once, and threads may share this.
        """
        self.predictors = predictors
        self._selections = dict[str, Predictor](predictors.items())
        if layers is not None:
            self._selections[_LAYERS] = layers
        self._settings = settings
        self.classes = list(next(iter(predictors.values())).classes)
        self.undecided = len(self.classes)
        self.unrelated = len(self.classes) + 1
        # A class may have one of these names, and must not share its answers.
        others = [f"({name})" if name in self.classes else name for name in (UNDECIDED, UNRELATED)]
        self.names = [*self.classes, *others]

        if settings.force_choice and settings.shares not in (None, [], ["even"]):
            raise InputError("--force-choice takes the classes to be even: leave out --shares")
        if settings.shares == AUTO and not sees_batch:
            raise InputError(
                "--shares auto needs a whole batch, and here each item is answered as it comes: "
                "give --shares CLASS=X"
            )
        is_open = not settings.shares and not settings.force_choice
        self._shares = given_shares(settings.shares, self.classes, self._example_counts())
        if is_open and stored_shares:
            self._shares = np.array([stored_shares[name] for name in self.classes])

        self._censuses: dict[str, Census] = {}
        if sees_batch and self._shares is None and (is_open or settings.shares == AUTO):
            self._censuses = self._new_censuses()
        self._estimate: ShareEstimate | None = None
        self._answer_counts = np.zeros(len(self.classes), np.intp)
        self._expected_right = np.zeros(len(self.classes))

    def score(self, batch: Batch, *, with_cosines: bool = False) -> Scored:
        shape = len(batch.items), len(self.classes)
        log_probabilities = np.empty(shape, np.float32)
        unrelated = np.zeros(len(batch.items), bool)
        with_cosines &= len(self.classes) <= MOST_TABLE_CLASSES
        cosines = np.empty((2, *shape), np.float32) if with_cosines else None
        rows_by_selection = self._rows_by_selection(batch)
        for selection, rows in rows_by_selection.items():
            predictor = self._selections[selection]
            vectors = batch.vectors[rows]
            log_probabilities[rows] = predictor.log_probabilities(vectors, self._settings.rule)
            if not self._settings.force_choice:
                unrelated[rows] = predictor.is_unrelated(vectors)
            if cosines is not None:
                cosines[:, rows] = predictor.cosines(vectors, log_probabilities[rows])
            if selection in self._censuses:
                self._censuses[selection].add(vectors, log_probabilities[rows], ~unrelated[rows])
        return Scored(batch.items, log_probabilities, unrelated, cosines, rows_by_selection)

    def predictor_of(self, item: Item) -> Predictor:
        return self._selections[self._selection_of(item)]

    def decide_all(self, stream: Iterable[Scored]) -> Iterator[Decided]:
        """Answer a whole batch. Where its classes are counted, all answers wait for its end."""
        if self._censuses:
            stream = self._after_census(stream)
        return map(self.decide, stream)

    def decide(self, scored: Scored) -> Decided:
        even = scored.log_probabilities
        at_shares = even if self._shares is None else self._at_shares(scored, self._shares)
        least_probability = np.where(scored.unrelated, np.inf, self._settings.min_probability or 0)
        choice = choose(even, at_shares, least_probability)
        said = np.where(choice.is_decided, choice.best_two[:, 0], self.undecided)
        said[scored.unrelated] = self.unrelated
        probabilities = choice.probabilities
        if self._estimate is not None and self._shares is None:
            probabilities[:, 0] = self._lowered(scored, probabilities[:, 0], said, self._estimate)
        return Decided(scored, even.argmax(1), choice.best_two, _rounded(probabilities), said)

    def answers(self, decided: Decided) -> list[Answer]:
        items = decided.scored.items
        cosines = decided.scored.cosines
        names = np.array(self.names, object)
        before = after = [dict[str, float]() for _ in items]
        if cosines is not None:
            before = _by_class(cosines[0], self.classes)
            after = _by_class(cosines[1], self.classes)
        return list(
            map(
                Answer,
                [item.name for item in items],
                names[decided.said].tolist(),
                names[decided.nearest].tolist(),
                decided.probabilities[:, 0].tolist(),
                names[decided.best_two[:, 1]].tolist(),
                decided.probabilities[:, 1].tolist(),
                before,
                after,
                [item.text for item in items],
            )
        )

    def named_shares(self) -> dict[str, float] | None:
        """Give the shares at which items are answered, unless those are even."""
        if self._shares is None:
            return None
        return dict(zip(self.classes, self._shares.round(DIGITS).tolist(), strict=True))

    @property
    def is_shifted(self) -> bool:
        return self._estimate is not None and self._estimate.is_shifted

    def estimated_counts(self) -> dict[str, Estimate] | None:
        """Where a class looks rare, count each class that can be, among the related items."""
        estimate = self._estimate
        if estimate is None or estimate.is_shifted:
            return None
        counts = {}
        for name, share, ends in zip(
            self.classes, estimate.shares, estimate.intervals, strict=True
        ):
            if ends[1] - ends[0] <= _WIDEST_INTERVAL:
                low, high = np.floor(ends * estimate.total + [0, 0.999]).astype(int).tolist()
                counts[name] = Estimate(max(low, round(share * estimate.total)), (low, high))
        return counts or None

    def rare_classes(self) -> list[RareClass]:
        """List the classes whose answers the batch has made less sure, the most answered first."""
        answered = np.flatnonzero(self._answer_counts)
        most_first = answered[np.argsort(-self._answer_counts[answered], kind="stable")]
        return [
            RareClass(
                label=self.classes[label],
                answers=int(self._answer_counts[label]),
                likely_right=round(self._expected_right[label]),
            )
            for label in most_first
        ]

    def _example_counts(self) -> Floats | None:
        counts = [each.example_counts for each in self.predictors.values()]
        return None if None in counts else np.array(counts, float).sum(0)

    def _new_censuses(self) -> dict[str, Census]:
        censuses = {}
        for selection, predictor in self._selections.items():
            record = predictor.track_record(self._settings.rule)
            if record.has_answers:
                censuses[selection] = Census(record, predictor.centres)
        if self._settings.shares == AUTO and not censuses:
            _notes.warning(
                "--shares auto needs held-out answers, and there are none here, so the classes "
                "are taken to be even. A new mask from clipsel score has them."
            )
        return censuses

    def _selection_of(self, item: Item) -> str:
        if _LAYERS in self._selections and item.picture_source:
            return _LAYERS
        held = answering_modality(item.modality, self.predictors)
        if held is None:
            raise InputError(f"{item.name}: {refusal(item.modality, self.predictors)}")
        return held

    def _rows_by_selection(self, batch: Batch) -> dict[str, Indices | slice]:
        found: dict[str, list[int]] = {}
        for rows in batch.rows_by("modality").values():
            found.setdefault(self._selection_of(batch.items[rows[0]]), []).extend(rows)
        if len(found) == 1:
            return dict.fromkeys(found, slice(None))  # a slice saves a copy
        return {selection: np.array(rows) for selection, rows in found.items()}

    def _at_shares(self, scored: Scored, shares: Floats) -> Vectors:
        at_shares = np.empty_like(scored.log_probabilities)
        for selection, rows in scored.rows.items():
            record = self._selections[selection].track_record(self._settings.rule)
            at_shares[rows] = record.at_shares(scored.log_probabilities[rows], shares)
        return at_shares

    def _lowered(
        self, scored: Scored, probabilities: Vectors, said: Indices, estimate: ShareEstimate
    ) -> Vectors:
        """Lower the probabilities [N] of the classes that look rare, and add those up."""
        nearest = scored.log_probabilities.argmax(1)
        at_shares = self._at_shares(scored, estimate.shares)[np.arange(len(nearest)), nearest]
        is_rare = estimate.is_rare[nearest]
        lowered = np.where(is_rare, np.minimum(probabilities, np.exp(at_shares)), probabilities)
        names_rare = is_rare & (said == nearest)
        np.add.at(self._answer_counts, said[names_rare], 1)
        np.add.at(self._expected_right, said[names_rare], lowered[names_rare])
        return lowered

    def _after_census(self, stream: Iterable[Scored]) -> Iterator[Scored]:
        """Hold the stream back until its shares are estimated, from its commonest modality."""
        in_memory: list[Scored] = []
        spooled = 0
        rows = 0
        with tempfile.TemporaryFile() as spool:
            for scored in stream:
                if rows < _ROWS_IN_MEMORY:
                    in_memory.append(scored)
                else:
                    # Tuples pickle several times as fast as items do.
                    with temporary_space():
                        pickle.dump((list(map(astuple, scored.items)), *scored[1:]), spool)
                        spool.flush()
                    spooled += 1
                rows += len(scored.items)

            self._estimate = max(self._censuses.values(), key=lambda each: each.total).estimate()
            if self._settings.shares == AUTO and self._estimate and not self._estimate.is_shifted:
                self._shares = self._estimate.shares

            yield from in_memory
            spool.seek(0)
            for _ in range(spooled):
                items, *arrays = pickle.load(spool)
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


def _rounded(values: Vectors) -> Floats:
    return values.astype(float).round(DIGITS)
