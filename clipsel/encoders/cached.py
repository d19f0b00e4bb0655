"""An encoder behind the cache: each content is embedded once."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from clipsel.encoders import pipeline_1
from clipsel.encoders.cache import Cache
from clipsel.encoders.card import ModelCard
from clipsel.encoders.contents import Content, digest_of
from clipsel.encoders.encoder import Encoded, Encoder, Outcomes
from clipsel.errors import cause
from clipsel.items import Modality
from clipsel.settings import Settings

_PIPELINE = 2  # raise it when decoding or an engine changes the vectors by more than rounding
_GATHERING_SECONDS = 0.25

Twins = tuple[bytes, list[int]]  # a digest, and the places of the contents that have it


class CachedEncoder:
    def __init__(self, encoder: Encoder, card: ModelCard, settings: Settings, cache: Cache) -> None:
        self._encoder, self._card, self._settings, self._cache = encoder, card, settings, cache

    def encode(self, modality: Modality, contents: Sequence[Content]) -> Iterator[Outcomes]:
        known: Outcomes = {}
        waiting = defaultdict(list)
        for place, digest in enumerate(self._digests(contents)):
            if isinstance(digest, OSError):
                known[place] = cause(digest)
            else:
                waiting[digest].append(place)
        # Every device's vectors pass the same check, so `auto` takes them from either.
        wanted = self._settings.device.partition(":")[0]
        for device in ("cpu", "cuda") if wanted == "auto" else (wanted,):
            missing = {digest: contents[places[0]] for digest, places in waiting.items()}
            for digest, hit in self._stored(modality, device, missing).items():
                known |= dict.fromkeys(waiting.pop(digest), hit)
        yield known
        yield from self._embed(modality, contents, list(waiting.items()))

    def space(self, modality: Modality, device: str) -> str:
        """The cache key of everything that shapes a vector, but the content."""
        return self._key(self._card.id.fingerprint, modality, device, _PIPELINE)

    def _key(self, fingerprint: str, modality: Modality, device: str, pipeline: int) -> str:
        return f"{fingerprint[:32]}/{modality}/{device}/{self._settings.precision}/{pipeline}"

    def _digests(self, contents: Sequence[Content]) -> list[bytes | OSError]:
        paths = [str(each) for each in contents if isinstance(each, Path)]
        of_files = iter(self._cache.file_digests(paths))
        return [next(of_files) if isinstance(each, Path) else digest_of(each) for each in contents]

    def _stored(
        self, modality: Modality, device: str, contents: dict[bytes, Content]
    ) -> dict[bytes, Encoded]:
        """Those vectors of pipeline 1 that are right move to today's key as they are asked for."""
        space = self.space(modality, device)
        hits = self._cache.vectors(space, list(contents))
        if pipeline_1.ran_rightly(self._card, modality, device, self._settings.precision):
            former = self._key(self._card.former_fingerprint, modality, device, 1)
            found = self._cache.vectors(former, [each for each in contents if each not in hits])
            right = {
                digest: hit
                for digest, hit in found.items()
                if pipeline_1.saw_rightly(contents[digest], hit, self._card.preprocess)
            }
            self._cache.move_vectors(former, space, right)
            hits |= right
        return hits

    def _embed(
        self, modality: Modality, contents: Sequence[Content], groups: list[Twins]
    ) -> Iterator[Outcomes]:
        """The first of each group stands for it, unless its file has changed or failed."""
        if not groups:
            return
        firsts, alone = [contents[places[0]] for _, places in groups], []
        for outcomes in _gathered(self._encoder.encode(modality, firsts)):
            settled: Outcomes = {}
            new = defaultdict(list)
            for index, outcome in outcomes.items():
                digest, places = groups[index]
                if isinstance(outcome, Encoded):
                    outcome = replace(outcome, digest=outcome.digest or digest)
                    new[outcome.device].append(outcome)
                if isinstance(outcome, str) or outcome.digest != digest:
                    alone += [(digest, [place]) for place in places[1:]]
                    places = places[:1]
                settled |= dict.fromkeys(places, outcome)
            for device, vectors in new.items():
                self._cache.store_vectors(self.space(modality, device), vectors)
            yield settled
        yield from self._embed(modality, contents, alone)


def _gathered(batches: Iterator[Outcomes]) -> Iterator[Outcomes]:
    """Batches that come in quick succession, as one: each write to the cache has its price."""
    waiting: Outcomes = {}
    due = time.monotonic() + _GATHERING_SECONDS
    try:
        for outcomes in batches:
            waiting |= outcomes
            if time.monotonic() > due:
                finished, waiting = waiting, {}
                yield finished
                due = time.monotonic() + _GATHERING_SECONDS
    except (Exception, KeyboardInterrupt):
        yield waiting  # a stopped run keeps all that it has finished
        raise
    yield waiting
