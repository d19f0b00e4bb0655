"""Reads a pile, for the commands that work on one."""

import logging
from collections.abc import Iterator
from typing import IO, cast

import numpy as np

from clipsel.api.space import EmbeddingSpace
from clipsel.errors import InputError
from clipsel.finding.pile import Pile
from clipsel.items import Batch, Item, Modality, Skip
from clipsel.render.wording import NOUNS, TEXT_MODEL_ADVICE
from clipsel.settings import DEFAULT_MODEL
from clipsel.sources.dataset import Dataset

_notes = logging.getLogger(__name__)


class PileReader:
    """Reads items of one modality: --modality, or else the commonest in the first source read."""

    def __init__(self, space: EmbeddingSpace) -> None:
        self._space = space
        self.modality: Modality | None = space.settings.modality  # None for bare vectors

    def read(
        self, dataset: Dataset, examples: Dataset | None, spool: IO[bytes]
    ) -> tuple[list[Item], Pile]:
        """Return the pile's items, and their vectors, which are written to `spool`."""
        example_rows = []
        if examples is not None:
            example_rows = [batch.vectors for batch in self._batches(examples, "--examples")]
        items: list[Item] = []
        for batch in self._batches(dataset, "the pile"):
            items += batch.items
            spool.write(np.ascontiguousarray(batch.vectors).data)
        model = self._space.model
        if self.modality == "text" and model and model.name == DEFAULT_MODEL:
            _notes.warning(TEXT_MODEL_ADVICE)
        self._space.log.begin("Ranking")
        no_rows = np.zeros((0, self._space.width), np.float32)
        return items, Pile(spool, len(items), np.concatenate([no_rows, *example_rows]))

    def _batches(self, dataset: Dataset, what: str) -> Iterator[Batch]:
        log = self._space.log
        listed = dataset.listed_counts() or {}
        is_empty = True
        for batch in self._space.read(dataset):
            for kind, part in batch.split_by("modality"):
                if self.modality is None and kind != "vector":
                    commonest = max(listed, key=lambda each: listed[each].total(), default=kind)
                    self.modality = cast(Modality, commonest)
                if kind in (self.modality, "vector"):
                    is_empty = False
                    yield part
                else:
                    reason = f"this run is among {NOUNS[str(self.modality)]} (see --modality)"
                    log.skip([Skip(item.name, reason) for item in part.items])
        if is_empty:
            why = f". {log.skipped[-1]}" if log.skipped else ""
            raise InputError(f"nothing usable is in {what}{why}")
