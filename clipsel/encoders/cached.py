"""An encoder behind the cache: each content is embedded once."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from clipsel.decoding import Preprocess
from clipsel.decoding.texts import MAX_CHARACTERS, repaired
from clipsel.encoders.cache import Cache
from clipsel.encoders.encoder import (
    Content,
    Encoded,
    Encoder,
    ModelCard,
    Outcomes,
    digest_of,
    read_picture,
)
from clipsel.errors import Unreadable, cause
from clipsel.items import Modality
from clipsel.settings import Precision, Settings

_PIPELINE = 2  # raise it when decoding or an engine changes the vectors by more than rounding
_MARKER = re.compile("(start|end)_of_text", re.IGNORECASE)
_SIGLIP_TOKENIZERS = "timm/"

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
        """Return the cache key of everything that shapes a vector, but the content."""
        # Pipeline 2 could ignore a tokenizer's unusual options.
        pipeline = 3 if modality == "text" and self._card.has_unusual_tokenizer else _PIPELINE
        return self._key(self._card.id.fingerprint, modality, device, pipeline)

    def _key(self, fingerprint: str, modality: Modality, device: str, pipeline: int) -> str:
        return f"{fingerprint[:32]}/{modality}/{device}/{self._settings.precision}/{pipeline}"

    def _digests(self, contents: Sequence[Content]) -> list[bytes | OSError]:
        paths = [str(each) for each in contents if isinstance(each, Path)]
        of_files = iter(self._cache.file_digests(paths))
        return [next(of_files) if isinstance(each, Path) else digest_of(each) for each in contents]

    def _stored(
        self, modality: Modality, device: str, contents: dict[bytes, Content]
    ) -> dict[bytes, Encoded]:
        """Look vectors up. The right ones of pipeline 1 move to today's key on the way."""
        space = self.space(modality, device)
        hits = self._cache.vectors(space, list(contents))
        if _pipeline_1_ran_rightly(self._card, modality, device, self._settings.precision):
            former = self._key(self._card.former_fingerprint, modality, device, 1)
            found = self._cache.vectors(former, [each for each in contents if each not in hits])
            right = {
                digest: hit
                for digest, hit in found.items()
                if _pipeline_1_saw_rightly(contents[digest], hit, self._card.preprocess)
            }
            self._cache.move_vectors(former, space, right)
            hits |= right
        return hits

    def _embed(
        self, modality: Modality, contents: Sequence[Content], groups: list[Twins]
    ) -> Iterator[Outcomes]:
        """Embed the first of each group for all, unless its file has changed or failed."""
        if not groups:
            return
        firsts, alone = [contents[places[0]] for _, places in groups], []
        for outcomes in self._encoder.encode(modality, firsts):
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


def _pipeline_1_ran_rightly(
    card: ModelCard, modality: Modality, device: str, precision: Precision
) -> bool:
    """Pipeline 1 could drop a QuickGELU, run fp32 as TF32, and load a wrong tokenizer."""
    if card.former_activation_differs or (device, precision) == ("cuda", "fp32"):
        return False
    tokenizer = card.text_config.get("hf_tokenizer_name")
    return modality == "image" or not tokenizer or tokenizer.startswith(_SIGLIP_TOKENIZERS)


def _pipeline_1_saw_rightly(
    content: Content, stored: Encoded, preprocess: Preprocess | None
) -> bool:
    if isinstance(content, str):
        whole = not stored.cut and len(content) < MAX_CHARACTERS
        return whole and not _MARKER.search(repaired(content))
    with suppress(Unreadable):
        digest, picture = read_picture(content)
        if preprocess and isinstance(picture, bytes) and digest in (b"", stored.digest):
            return _is_ordinary(picture, preprocess)
    return False


def _is_ordinary(picture: bytes, preprocess: Preprocess) -> bool:
    """Rule out strips, negatives, white on transparent, and previews that served as drafts."""
    from clipsel.decoding import pictures

    with pictures.opened(picture) as image:
        previews = image.info.get("thumbnails", ()) if image.format == "HEIF" else ()
        return not (
            any(pictures.is_long(size, preprocess) for size in (image.size, image.size[::-1]))
            or any(side >= pictures.DRAFT_FACTOR * max(preprocess.size) for side in previews)
            or pictures.zero_is_white(image)
            or (
                image.has_transparency_data
                and (pictures.is_deep(image) or pictures.vanishes_on_white(image))
            )
        )
