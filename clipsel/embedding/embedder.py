"""Sources to batches of unit vectors, in the order of the input."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from clipsel.embedding.cache import Cache
from clipsel.embedding.card import ModelCard, canonical_name
from clipsel.embedding.encoder import Encoder
from clipsel.embedding.hardware import resolve_device
from clipsel.embedding.sources import Source
from clipsel.embedding.stored import as_batch
from clipsel.embedding.tables import Columns
from clipsel.errors import InputError
from clipsel.items import Batch, Item, ModelId, Progress, Skip
from clipsel.settings import DEFAULT_MODEL, Settings

_CHUNK_ITEMS = 2048
_CLUSTER_CHUNK_ITEMS = 2**18  # each chunk is one Ray job, which starts its workers anew

_log = logging.getLogger(__name__)


class Embedder:
    """One run's vectors. It sees to it that they all come from one model."""

    def __init__(self, settings: Settings, progress: Progress | None) -> None:
        self.skipped: list[Skip] = []
        self.truncated: list[str] = []
        self.width: int | None = None
        self._settings, self._cache = settings, Cache()
        self.progress: Progress = progress or (lambda *_: None)
        self._model: ModelId | None = None
        self._model_from = self._width_from = ""
        self._has_bare_vectors = False
        self._done = self._total = 0
        if settings.device.startswith("cuda") and not settings.ray:
            resolve_device(settings.device)

    @property
    def model(self) -> ModelId | None:
        """None where some vectors are of unknown origin."""
        return None if self._has_bare_vectors and not self._settings.model else self._model

    def admit(self, model: ModelId | None, width: int, origin: str) -> None:
        self._has_bare_vectors |= model is None
        if model and self._model and model.fingerprint != self._model.fingerprint:
            raise InputError(
                f"{self._model_from} is from model {self._model}, but {origin} is {model}: "
                "vectors of two models cannot be compared. Use one model for both"
            )
        if self.width not in (None, width):
            raise InputError(
                f"{self._width_from} has {self.width} dimensions, but {origin} has {width}: "
                "use vectors of one model, not yet cut down by a mask"
            )
        if model and not self._model:
            self._model, self._model_from = model, origin
        self.width, self._width_from = width, self._width_from or origin

    def plan(self, sources: Sequence[Source]) -> None:
        """Take note of the sources, and refuse a mismatch before the slow work."""
        self._total += sum(source.size for source in sources)
        for source in sources:
            self.skip(source.skipped)
            for stored in source.stored:
                self.admit(stored.model, stored.table.shape[1], stored.name)
        named = self._settings.model and canonical_name(self._settings.model)
        unconfirmed = named and (self._model is None or self._model.name != named)
        if unconfirmed or any(source.items for source in sources):
            _ = self._card

    def skip(self, skips: Sequence[Skip]) -> None:
        if skips and self._settings.strict:
            raise InputError(f"--strict: {skips[0].item} would be skipped: {skips[0].reason}")
        self.skipped += skips

    def batches(self, sources: Sequence[Source]) -> Iterator[Batch]:
        """In the order of the input, less what had to be skipped."""
        items: list[Item] = []
        for source in sources:
            items += source.items
            if source.stored:
                yield from self._embed_all(items)
                items = []
                yield from map(as_batch, self.stored_columns(source))
        yield from self._embed_all(items)

    def stored_columns(self, source: Source) -> Iterator[Columns]:
        modality = self._settings.modality or "vector"
        for stored in source.stored:
            for chunk in stored.columns(source.label, modality, own_labels=source.own_labels):
                yield chunk
                self._advance("Reading vectors", len(next(iter(chunk.values()))))

    @cached_property
    def _card(self) -> ModelCard:
        name = canonical_name(
            self._settings.model or (self._model.name if self._model else DEFAULT_MODEL)
        )
        if (card := self._cache.card(name)) is None:
            self.progress("Fetching the model (once)", 0, None)
            from clipsel.embedding.models import locate

            card = locate(name, self._cache)
        self.admit(card.id, card.width, f"model {name}")
        if self._has_bare_vectors and not self._settings.model:
            _log.warning("The vectors do not say their model: taking them to be from %s.", name)
        return card

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._card, self._settings, self._cache, self.progress)

    def _embed_all(self, items: Sequence[Item]) -> Iterator[Batch]:
        step = _CLUSTER_CHUNK_ITEMS if self._settings.ray else _CHUNK_ITEMS
        for chunk in (items[start : start + step] for start in range(0, len(items), step)):
            outcomes = self._encoder.encode(chunk, partial(self._advance, "Embedding"))
            kept, vectors = [], []
            for item, outcome in zip(chunk, outcomes, strict=True):
                if isinstance(outcome, str):
                    self.skip([Skip(item.name, outcome, item.label)])
                else:
                    kept.append(item)
                    vectors.append(outcome.vector)
                    self.truncated += [item.name] * outcome.cut
            # The same batches with or without a cluster, so that sums round alike.
            for start in range(0, len(kept), _CHUNK_ITEMS):
                part = slice(start, start + _CHUNK_ITEMS)
                yield Batch(kept[part], np.stack(vectors[part]))

    def _advance(self, stage: str, count: int) -> None:
        self._done += count
        self.progress(stage, self._done, self._total)
