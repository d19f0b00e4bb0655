"""Finds the one model that all of a run's vectors come from, and turns its items into vectors."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Self

import numpy as np

from clipsel.encoders.cache import Cache
from clipsel.encoders.cached_encoder import CachedEncoder
from clipsel.encoders.encoder import (
    Content,
    Encoded,
    Encoder,
    ModelCard,
    Outcomes,
    canonical_name,
    content_of,
    local_folder,
)
from clipsel.encoders.engines import LocalEncoder, locate
from clipsel.encoders.inner_layers import layer_count, stopping_at
from clipsel.errors import ClipselError, InputError, Unreadable
from clipsel.hardware import resolve_device
from clipsel.items import Batch, Item, Modality, ModelId, Origin, Skip, Vectors
from clipsel.log import Progress, RunLog
from clipsel.mask import Mask
from clipsel.results import CacheInfo
from clipsel.settings import DEFAULT_MODEL, Settings
from clipsel.sources.dataset import Dataset

_CHUNK_ITEMS = 8192  # the cores and the GPU wait for each other at the end of a chunk
_CLUSTER_CHUNK_ITEMS = 2**18  # each chunk is one Ray job, which starts its workers anew

_notes = logging.getLogger(__name__)


class EmbeddingSpace:
    """The embedding space of a run, with the encoder that adds new items to it."""

    def __init__(
        self,
        origins: Sequence[Origin],
        settings: Settings,
        log: RunLog,
        *,
        embeds: bool,
        remember: bool = True,
    ) -> None:
        """Refuse vectors of two models, before the slow work.

        `embeds`: some items have no vector yet. Without `remember`, nothing about the items is
        cached, and threads may share the space.
        """
        if settings.device.startswith("cuda") and not settings.ray:
            resolve_device(settings.device)
        _check_agreement(origins, log)
        names = [origin.model.name for origin in origins if origin.model]
        if embeds or (settings.model and canonical_name(settings.model) not in names):
            card = _find_card(origins, settings, log)
            origins = [*origins, _origin_of(card)]
            if not settings.model and any(origin.model is None for origin in origins):
                _notes.warning(
                    "The vectors do not say their model: taking them to be from %s.", card.id.name
                )
        self.origins = origins
        self.width = origins[0].width
        self.settings = settings
        self.log = log
        self._remember = remember
        self._depth = 0  # of the inner layers that pictures give in place of the embedding
        self._shallower: dict[int, EmbeddingSpace] = {}
        self._opening = threading.Lock()

    @classmethod
    def of(
        cls,
        datasets: Sequence[Dataset],
        settings: Settings,
        progress: Progress | None,
        mask: Mask | None = None,
        *,
        embeds: bool = False,
    ) -> Self:
        """Start a run on these data sets. `embeds`: it needs the model even if they do not."""
        origins = [mask.origin] if mask else []
        origins += [origin for each in datasets for origin in each.origins]
        embeds = embeds or any(each.needs_encoder for each in datasets)
        return cls(origins, settings, RunLog(progress, strict=settings.strict), embeds=embeds)

    @property
    def model(self) -> ModelId | None:
        """Return the model, or None where some vectors are of unknown origin."""
        models = [origin.model for origin in self.origins]
        if None in models and not self.settings.model:
            return None
        return next(filter(None, models), None)

    @property
    def card(self) -> ModelCard:
        return _find_card(self.origins, self.settings, self.log)

    def stopping_at(self, depth: int) -> "EmbeddingSpace":
        """Give the same run, with pictures read by the model's inner layers up to this one."""
        if depth not in self._shallower:
            space = EmbeddingSpace(
                self.origins, self.settings, self.log, embeds=False, remember=self._remember
            )
            space._depth = depth
            self._shallower[depth] = space
        return self._shallower[depth]

    def read(self, dataset: Dataset) -> Iterator[Batch]:
        """Yield all items that can be read, in their order. Stored vectors need no encoder."""
        step = _CLUSTER_CHUNK_ITEMS if self.settings.ray else _CHUNK_ITEMS
        for chunk in dataset.chunks(step, self.log):
            if isinstance(chunk, list):
                yield from self.embed(chunk, self.log)
            else:
                yield chunk.batch()

    def embed(self, entries: Sequence[Item | Skip], log: RunLog) -> Iterator[Batch]:
        """Embed the items, and log those that fail. A skip that is passed on overtakes no item."""
        items = [entry for entry in entries if isinstance(entry, Item)]
        outcomes = iter(self.encode(items, log) if items else ())
        kept: list[Item] = []
        vectors: list[Vectors] = []
        for entry in entries:
            if isinstance(entry, Item):
                outcome = next(outcomes)
                if not isinstance(outcome, str):
                    kept.append(entry)
                    vectors.append(outcome.vector)
                    if outcome.cut:
                        log.truncated.append(entry.name)
                    continue
                entry = Skip(entry.name, outcome, entry.label)
            if log.on_skip:
                yield from _batches(kept, vectors)
                kept = []
                vectors = []
            log.skip([entry])
        yield from _batches(kept, vectors)

    def encode(self, items: Sequence[Item], log: RunLog) -> list[Encoded | str]:
        """Return each item's vector, or why it has none."""
        with self._opening:
            encoder, card = self._encoder
        found: Outcomes = {}
        contents: dict[Modality, dict[int, Content]] = defaultdict(dict)
        for place, item in enumerate(items):
            if item.modality == "image" and card.preprocess is None:
                raise InputError(
                    f"{item.name} is a picture, and model {card.id.name} reads only texts: "
                    "use --model fast or accurate, or leave the pictures out"
                )
            try:
                contents[item.modality][place] = content_of(item)
            except Unreadable as error:
                found[place] = str(error)
        log.advance("Embedding", len(found))
        for modality, by_place in contents.items():
            places = list(by_place)
            for outcomes in encoder.encode(modality, list(by_place.values())):
                found |= {places[index]: outcome for index, outcome in outcomes.items()}
                log.advance("Embedding", len(outcomes))
        return [found[place] for place in range(len(items))]

    @cached_property
    def _encoder(self) -> tuple[Encoder, ModelCard]:
        card = self.card
        if self._depth > layer_count(card):
            raise InputError(f"the mask reads {self._depth} layers, which {card.id.name} lacks")
        if self._depth:
            card = stopping_at(card, self._depth)
        encoder: Encoder
        if self.settings.ray:
            from clipsel.encoders.cluster import RayEncoder

            encoder = RayEncoder(card, self.settings)
        else:
            encoder = LocalEncoder(card, self.settings, self.log)
        if self._remember:
            encoder = CachedEncoder(encoder, card, self.settings, Cache())
        return encoder, card


def _batches(items: list[Item], vectors: list[Vectors]) -> Iterator[Batch]:
    # The same batches with or without a cluster, so that sums round alike.
    for start in range(0, len(items), _CHUNK_ITEMS):
        rows = slice(start, start + _CHUNK_ITEMS)
        yield Batch(items[rows], np.stack(vectors[rows]))


def _find_card(origins: Sequence[Origin], settings: Settings, log: RunLog) -> ModelCard:
    named = (origin.model.name for origin in origins if origin.model)
    card = _card_of(canonical_name(settings.model or next(named, DEFAULT_MODEL)), log)
    _check_agreement([*origins, _origin_of(card)], log)
    return card


def _card_of(name: str, log: RunLog) -> ModelCard:
    cache = Cache()
    if card := cache.card(name):
        return card
    log.begin("Fetching the model (once)")
    return locate(name, cache)


def _origin_of(card: ModelCard) -> Origin:
    return Origin(f"model {card.id.name}", card.id, card.width)


def _check_agreement(origins: Sequence[Origin], log: RunLog) -> None:
    known = [(origin.name, origin.model) for origin in origins if origin.model]
    fingerprints = _current_fingerprints([model for _, model in known], log)
    for (name, model), fingerprint in zip(known, fingerprints, strict=True):
        if fingerprint != fingerprints[0]:
            first_name, first_model = known[0]
            raise InputError(
                f"{first_name} is from model {first_model}, but {name} is {model}: "
                "vectors of two models cannot be compared. Use one model for both"
            )
    for origin in origins:
        if origin.width != origins[0].width:
            raise InputError(
                f"{origins[0].name} has {origins[0].width} dimensions, but {origin.name} has "
                f"{origin.width}: use vectors of one model, not yet cut down by a mask"
            )


def _current_fingerprints(models: list[ModelId], log: RunLog) -> list[str]:
    """Return today's fingerprints: where two differ, one may be the other's former one."""
    current = {}
    if len({model.fingerprint for model in models}) > 1:
        names = {model.name for model in models}
        for name in names:
            with suppress(ClipselError):
                # Two names mostly mean two models, which is not worth a download to confirm.
                at_hand = len(names) == 1 or local_folder(name)
                card = _card_of(name, log) if at_hand else Cache().card(name)
                if card:
                    current[card.former_fingerprint] = card.id.fingerprint
    return [current.get(model.fingerprint, model.fingerprint) for model in models]


def cache_info() -> CacheInfo:
    """Say where the cache is, and what it holds."""
    return Cache().info()


def cache_clear(*, everything: bool = False) -> CacheInfo:
    """Remove the cached vectors, and with `everything` the prepared models too."""
    cache = Cache()
    cache.clear(engines=everything)
    return cache.info()
