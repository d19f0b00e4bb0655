"""Finds the one model that all of a run's vectors come from, and looks after its cache."""

import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from clipsel.encoders.cache import Cache, CachedEncoder
from clipsel.encoders.encoder import Encoder, ItemEncoder, ModelCard, canonical_name, local_folder
from clipsel.encoders.engines import LocalEncoder, locate
from clipsel.errors import ClipselError, InputError
from clipsel.hardware import resolve_device
from clipsel.items import ModelId, Origin
from clipsel.log import RunLog
from clipsel.results import CacheInfo
from clipsel.settings import DEFAULT_MODEL, Settings

_notes = logging.getLogger(__name__)


class EmbeddingSpace:
    """The embedding space of a run, with the encoder that adds new items to it."""

    def __init__(
        self, origins: Sequence[Origin], settings: Settings, log: RunLog, *, remember: bool = True
    ) -> None:
        self.origins = origins  # they agree
        self.settings, self.log, self._remember = settings, log, remember
        self._encoder: ItemEncoder | None = None
        self._opening = threading.Lock()

    @classmethod
    def of(
        cls,
        origins: Sequence[Origin],
        settings: Settings,
        log: RunLog,
        *,
        embeds: bool,
        remember: bool = True,
    ) -> Self:
        """Refuse vectors of two models, before the slow work.

        `embeds`: some items have no vector yet. Without `remember`, nothing about the items is
        cached, and threads may share the encoder.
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
        return cls(origins, settings, log, remember=remember)

    @property
    def model(self) -> ModelId | None:
        """Return the model, or None where some vectors are of unknown origin."""
        models = [origin.model for origin in self.origins]
        if None in models and not self.settings.model:
            return None
        return next(filter(None, models), None)

    @property
    def width(self) -> int:
        return self.origins[0].width

    @property
    def encoder(self) -> ItemEncoder:
        with self._opening:
            if self._encoder is None:
                self._encoder = self._open_encoder()
            return self._encoder

    def _open_encoder(self) -> ItemEncoder:
        card = _find_card(self.origins, self.settings, self.log)
        encoder: Encoder
        if self.settings.ray:
            from clipsel.encoders.cluster import RayEncoder

            encoder = RayEncoder(card, self.settings)
        else:
            encoder = LocalEncoder(card, self.settings, self.log)
        if self._remember:
            encoder = CachedEncoder(encoder, card, self.settings, Cache())
        return ItemEncoder(encoder, card)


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
            raise InputError(
                f"{known[0][0]} is from model {known[0][1]}, but {name} is {model}: "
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
                if card := _card_of(name, log) if at_hand else Cache().card(name):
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
