"""Says which of the vectors that older pipelines left in the cache are still right.

Pipelines 2 and 3 saw only the centre of a wide picture, and embedded texts that the tokenizer
could not read. Pipeline 1 had those faults and some more.
"""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from clipsel.decoding import Preprocess
from clipsel.decoding.texts import MAX_CHARACTERS, repaired
from clipsel.encoders.encoder import Content, Encoded, ModelCard, read_picture
from clipsel.encoders.tokenizer import Tokenizer, find_tokenizer
from clipsel.errors import Unreadable
from clipsel.items import Modality
from clipsel.settings import Precision

_MARKER = re.compile("(start|end)_of_text", re.IGNORECASE)
_SIGLIP_TOKENIZERS = "timm/"


class FormerVectors:
    def __init__(self, card: ModelCard, precision: Precision, engines: Path) -> None:
        """`engines` is the cache's folder of prepared models."""
        self._card = card
        self._precision = precision
        self._engines = engines

    def pipelines(self, modality: Modality, device: str) -> list[tuple[str, int]]:
        """Return each pipeline that ran this model rightly, after its fingerprint of the model."""
        # Pipeline 2 could ignore a tokenizer's unusual options; 3 ran only such tokenizers.
        is_unusual = modality == "text" and self._card.has_unusual_tokenizer
        found = [(self._card.id.fingerprint, 3 if is_unusual else 2)]
        if self._pipeline_1_ran_rightly(modality, device):
            found.append((self._card.former_fingerprint, 1))
        return found

    def still_right(
        self, pipeline: int, stored: dict[bytes, Encoded], contents: dict[bytes, Content]
    ) -> dict[bytes, Encoded]:
        """Keep those of a pipeline's vectors that would be made again today. Keys are digests."""
        preprocess = self._card.preprocess
        texts = {}
        right = []
        for digest, hit in stored.items():
            content = contents[digest]
            if pipeline == 1 and not _pipeline_1_saw_rightly(content, hit, preprocess):
                continue
            if isinstance(content, str):
                texts[digest] = content
            elif preprocess and _is_known_not_wide(content, preprocess):
                right.append(digest)
        right += self._known_readable(texts)
        return {digest: stored[digest] for digest in right}

    def _known_readable(self, texts: dict[bytes, str]) -> list[bytes]:
        reads_bytes = self._card.preprocess and not self._card.text_config.get("hf_tokenizer_name")
        if reads_bytes or not texts:
            return list(texts)
        if self._tokenizer is None:
            return []
        unreadable = self._tokenizer(list(texts.values())).unreadable
        return [digest for digest, lacking in zip(texts, unreadable, strict=True) if not lacking]

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        """The tokenizer that was prepared with the vectors needs no model and no download."""
        prefix = self._card.folder_prefix
        return find_tokenizer(sorted(self._engines.glob(f"{prefix}-text-*/"), reverse=True))

    def _pipeline_1_ran_rightly(self, modality: Modality, device: str) -> bool:
        """Pipeline 1 could drop a QuickGELU, run fp32 as TF32, and load a wrong tokenizer."""
        if self._card.former_activation_differs:
            return False
        if device == "cuda" and self._precision == "fp32":
            return False
        tokenizer = self._card.text_config.get("hf_tokenizer_name")
        return modality == "image" or not tokenizer or tokenizer.startswith(_SIGLIP_TOKENIZERS)


def _is_known_not_wide(picture: Any, preprocess: Preprocess) -> bool:
    """Only the header is read, so the picture may yet be turned either way."""
    from clipsel.decoding.pictures import opened
    from clipsel.decoding.windows import is_wide

    with suppress(Unreadable), opened(picture) as image:
        return not (is_wide(image.size, preprocess) or is_wide(image.size[::-1], preprocess))
    return False


def _pipeline_1_saw_rightly(
    content: Content, stored: Encoded, preprocess: Preprocess | None
) -> bool:
    if isinstance(content, str):
        is_whole = not stored.cut and len(content) < MAX_CHARACTERS
        return is_whole and not _MARKER.search(repaired(content))
    with suppress(Unreadable):
        digest, picture = read_picture(content)
        if preprocess and isinstance(picture, bytes) and digest == stored.digest:
            return _is_ordinary(picture, preprocess)
    return False


def _is_ordinary(picture: bytes, preprocess: Preprocess) -> bool:
    """Rule out strips, negatives, white on transparent, and previews that served as drafts."""
    from clipsel.decoding import pictures
    from clipsel.decoding.windows import DRAFT_FACTOR, is_long

    with pictures.opened(picture) as image:
        if is_long(image.size, preprocess) or is_long(image.size[::-1], preprocess):
            return False
        previews = image.info.get("thumbnails", ()) if image.format == "HEIF" else ()
        if any(side >= DRAFT_FACTOR * max(preprocess.size) for side in previews):
            return False
        if pictures.zero_is_white(image):
            return False
        if image.has_transparency_data:
            return not (pictures.is_deep(image) or pictures.vanishes_on_white(image))
        return True
