"""An encoder that embeds each content once, and keeps its vector in the cache."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from clipsel.encoders.cache import Cache
from clipsel.encoders.encoder import Content, Encoded, Encoder, ModelCard, Outcomes, digest_of
from clipsel.encoders.former_vectors import FormerVectors
from clipsel.errors import cause
from clipsel.items import Modality
from clipsel.settings import Settings

# Raise it when decoding or an engine changes vectors by more than rounding, and say in
# former_vectors which of the older ones are still right.
_PIPELINE = 4

Twins = tuple[bytes, list[int]]  # a digest, and the places of the contents that have it


class CachedEncoder:
    def __init__(self, encoder: Encoder, card: ModelCard, settings: Settings, cache: Cache) -> None:
        self._encoder = encoder
        self._card = card
        self._settings = settings
        self._cache = cache
        self._former = FormerVectors(card, settings.precision, cache.engines)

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
        devices = ("cpu", "cuda") if wanted == "auto" else (wanted,)
        for device in devices:
            missing = {digest: contents[places[0]] for digest, places in waiting.items()}
            for digest, hit in self._stored(modality, device, missing).items():
                known |= dict.fromkeys(waiting.pop(digest), hit)
        yield known
        yield from self._embed(modality, contents, list(waiting.items()))

    def space(self, modality: Modality, device: str) -> str:
        """Return the cache key of everything that shapes a vector, but the content."""
        return self._key(self._card.id.fingerprint, modality, device, _PIPELINE)

    def _key(self, fingerprint: str, modality: Modality, device: str, pipeline: int) -> str:
        side = self._card.side(modality)
        return f"{fingerprint[:32]}/{side}/{device}/{self._settings.precision}/{pipeline}"

    def _digests(self, contents: Sequence[Content]) -> list[bytes | OSError]:
        paths = [str(each) for each in contents if isinstance(each, Path)]
        of_files = iter(self._cache.file_digests(paths))
        return [next(of_files) if isinstance(each, Path) else digest_of(each) for each in contents]

    def _stored(
        self, modality: Modality, device: str, contents: dict[bytes, Content]
    ) -> dict[bytes, Encoded]:
        """Look vectors up. The right ones of older pipelines move to today's key on the way."""
        space = self.space(modality, device)
        hits = self._cache.vectors(space, list(contents))
        for fingerprint, pipeline in self._former.pipelines(modality, device):
            former_space = self._key(fingerprint, modality, device, pipeline)
            missing = [digest for digest in contents if digest not in hits]
            found = self._cache.vectors(former_space, missing)
            right = self._former.still_right(pipeline, found, contents)
            self._cache.move_vectors(former_space, space, right)
            hits |= right
        return hits

    def _embed(
        self, modality: Modality, contents: Sequence[Content], groups: list[Twins]
    ) -> Iterator[Outcomes]:
        """Embed the first of each group for all, unless its file has changed or failed."""
        if not groups:
            return
        firsts = [contents[places[0]] for _, places in groups]
        alone: list[Twins] = []
        for outcomes in self._encoder.encode(modality, firsts):
            settled: Outcomes = {}
            new_by_device = defaultdict(list)
            for index, outcome in outcomes.items():
                digest, places = groups[index]
                if isinstance(outcome, Encoded):
                    outcome = replace(outcome, digest=outcome.digest or digest)
                    new_by_device[outcome.device].append(outcome)
                if isinstance(outcome, str) or outcome.digest != digest:
                    alone += [(digest, [place]) for place in places[1:]]
                    places = places[:1]
                settled |= dict.fromkeys(places, outcome)
            for device, vectors in new_by_device.items():
                self._cache.store_vectors(self.space(modality, device), vectors)
            yield settled
        yield from self._embed(modality, contents, alone)
