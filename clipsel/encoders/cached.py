"""Pictures and texts to vectors, through the cache: each content is embedded once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from clipsel.decoding.texts import read_text
from clipsel.encoders.cache import Cache, digest_of
from clipsel.encoders.card import ModelCard
from clipsel.encoders.encoder import Encoded
from clipsel.errors import Unreadable, cause
from clipsel.hardware import resolve_device
from clipsel.items import Item, Modality
from clipsel.log import Log
from clipsel.settings import Settings

if TYPE_CHECKING:
    from clipsel.encoders.open_clip.engines import Engines
    from clipsel.encoders.open_clip.tower import Outcomes

_PIPELINE = 1  # raise it when decoding or an engine changes the vectors


class CachedEncoder:
    def __init__(self, card: ModelCard, settings: Settings, cache: Cache, log: Log) -> None:
        self._card, self._settings, self._cache, self._log = card, settings, cache, log

    def encode(self, items: Sequence[Item], log: Log) -> list[Encoded | str]:
        """Each item's vector, or why it has none."""
        found: dict[int, Encoded | str] = {}

        def settle(places: list[int], outcome: Encoded | str) -> int:
            found.update(dict.fromkeys(places, outcome))
            return len(places)

        for modality in sorted({item.modality for item in items}):
            own = [place for place, item in enumerate(items) if item.modality == modality]
            read = self._pictures if modality == "image" else _texts
            waiting, contents, done = defaultdict(list), {}, 0  # both by digest
            for place, result in zip(own, read([items[place] for place in own]), strict=True):
                if isinstance(result, str):
                    done += settle([place], result)
                else:
                    waiting[result[0]].append(place)
                    contents[result[0]] = result[1]
            for kind in self._acceptable_kinds():
                hits = self._cache.vectors(self.space(modality, kind), list(waiting))
                done += sum(settle(waiting.pop(digest), hit) for digest, hit in hits.items())
            log.advance("Embedding", done)

            groups, missing = list(waiting.values()), [contents[digest] for digest in waiting]
            for kind, outcomes in self._run(modality, missing) if missing else ():
                new = [each for each in outcomes.values() if isinstance(each, Encoded)]
                self._cache.store_vectors(self.space(modality, kind), new)
                log.advance(
                    "Embedding",
                    sum(settle(groups[group], outcome) for group, outcome in outcomes.items()),
                )
        return [found[place] for place in range(len(items))]

    def _pictures(self, items: list[Item]) -> Iterator[tuple[bytes, str] | str]:
        paths = [item.path or "" for item in items]
        for path, digest in zip(paths, self._cache.file_digests(paths), strict=True):
            yield cause(digest) if isinstance(digest, OSError) else (digest, path)

    def _acceptable_kinds(self) -> tuple[str, ...]:
        """Every device's vectors pass the same check, so `auto` takes them from either."""
        wanted = self._settings.device.partition(":")[0]
        return ("cpu", "cuda") if wanted == "auto" else (wanted,)

    def space(self, modality: Modality, kind: str) -> str:
        """The cache key of everything that shapes a vector, but the content."""
        parts = self._card.id.fingerprint[:32], modality, kind, self._settings.precision, _PIPELINE
        return "/".join(map(str, parts))

    def _run(self, modality: Modality, missing: list[str]) -> Iterator[tuple[str, "Outcomes"]]:
        """Batches of outcomes as they finish, each with the kind of device that made it."""
        contents = [Path(each) if modality == "image" else each for each in missing]
        if self._settings.ray:
            from clipsel.encoders.cluster import encode_on_cluster

            yield from encode_on_cluster(
                self._card, self._settings, self._cache, modality, contents
            )
            return
        from clipsel.encoders.open_clip.tower import encode

        tower, size = self._engines.tower(modality), self._settings.batch_size
        for outcomes in encode(tower, modality, contents, self._card.preprocess, size):
            yield self._engines.kind, outcomes

    @cached_property
    def _engines(self) -> "Engines":
        from clipsel.encoders.open_clip.engines import Engines

        device = resolve_device(self._settings.device)
        return Engines(self._card, device, self._settings.precision, self._cache, self._log)


def _texts(items: list[Item]) -> Iterator[tuple[bytes, str] | str]:
    for item in items:
        try:
            text = item.text or read_text(item.path or "")
            yield digest_of(text.encode()), text
        except Unreadable as error:
            yield str(error)
