"""The one model that all of a run's vectors come from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from clipsel.encoders.cache import Cache
from clipsel.encoders.cached import CachedEncoder
from clipsel.encoders.card import ModelCard, canonical_name
from clipsel.encoders.encoder import Encoder
from clipsel.errors import InputError
from clipsel.hardware import resolve_device
from clipsel.items import ModelId, Origin
from clipsel.log import Log
from clipsel.settings import DEFAULT_MODEL, Settings

_notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class Space:
    origins: Sequence[Origin]  # they agree
    settings: Settings
    log: Log

    @classmethod
    def of(cls, origins: Sequence[Origin], settings: Settings, log: Log, *, embeds: bool) -> Self:
        """Refuses a mismatch before the slow work. `embeds`: some items have no vector yet."""
        if settings.device.startswith("cuda") and not settings.ray:
            resolve_device(settings.device)
        _check_agreement(origins)
        names = [origin.model.name for origin in origins if origin.model]
        if embeds or (settings.model and canonical_name(settings.model) not in names):
            card = _find_card(origins, settings, log)
            origins = [*origins, _origin_of(card)]
            if not settings.model and any(origin.model is None for origin in origins):
                _notes.warning(
                    "The vectors do not say their model: taking them to be from %s.", card.id.name
                )
        return cls(origins, settings, log)

    @property
    def model(self) -> ModelId | None:
        """None where some vectors are of unknown origin."""
        models = [origin.model for origin in self.origins]
        if None in models and not self.settings.model:
            return None
        return next(filter(None, models), None)

    @property
    def width(self) -> int:
        return self.origins[0].width

    @cached_property
    def encoder(self) -> Encoder:
        card = _find_card(self.origins, self.settings, self.log)
        return CachedEncoder(card, self.settings, Cache(), self.log)


def _find_card(origins: Sequence[Origin], settings: Settings, log: Log) -> ModelCard:
    named = (origin.model.name for origin in origins if origin.model)
    name, cache = canonical_name(settings.model or next(named, DEFAULT_MODEL)), Cache()
    if (card := cache.card(name)) is None:
        log.begin("Fetching the model (once)")
        from clipsel.encoders.open_clip.models import locate

        card = locate(name, cache)
    _check_agreement([*origins, _origin_of(card)])
    return card


def _origin_of(card: ModelCard) -> Origin:
    return Origin(f"model {card.id.name}", card.id, card.width)


def _check_agreement(origins: Sequence[Origin]) -> None:
    known = [(origin.name, origin.model) for origin in origins if origin.model]
    for name, model in known:
        if model.fingerprint != known[0][1].fingerprint:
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
