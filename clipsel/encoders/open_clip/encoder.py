"""An open_clip model as an encoder, in this process."""

import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from clipsel.encoders.cache import Cache
from clipsel.encoders.card import ModelCard
from clipsel.encoders.contents import Content
from clipsel.encoders.encoder import Outcomes
from clipsel.hardware import usable_cores
from clipsel.items import Modality
from clipsel.log import Log
from clipsel.settings import Settings

if TYPE_CHECKING:
    from clipsel.encoders.open_clip.engines import Engines

_MOST_CORES_FOR_ONE = 4


class OpenClipEncoder:
    """Loads each side of the model when it is first needed, and keeps it. Threads may share it."""

    def __init__(
        self, card: ModelCard, settings: Settings, log: Log, threads: int | None = None
    ) -> None:
        self._card, self._settings, self._log, self._threads = card, settings, log, threads
        self._loading = threading.Lock()
        self._engines: Engines | None = None

    def encode(self, modality: Modality, contents: Sequence[Content]) -> Iterator[Outcomes]:
        from clipsel.encoders.open_clip.tower import encode

        with self._loading:
            self._engines = self._engines or self._open_engines(len(contents))
            tower = self._engines.tower(modality)
        options = self._card.preprocess, self._settings.batch_size, self._threads
        yield from encode(tower, modality, contents, *options)

    def _open_engines(self, first_items: int) -> "Engines":
        """One batch on each core beats all cores on one batch, unless items come one by one."""
        from clipsel.encoders.open_clip.engines import Engines

        cores = min(self._threads or usable_cores(), _MOST_CORES_FOR_ONE) if first_items == 1 else 1
        device, precision = self._settings.device, self._settings.precision
        return Engines(self._card, device, precision, Cache(), self._log, cores)
