"""Which of the vectors that pipeline 1 left in a cache are right."""

import re
from contextlib import suppress

from clipsel.decoding.preprocess import Preprocess
from clipsel.decoding.texts import MAX_CHARACTERS, repaired
from clipsel.encoders.card import ModelCard
from clipsel.encoders.contents import Content, read_picture
from clipsel.encoders.encoder import Encoded
from clipsel.errors import Unreadable
from clipsel.items import Modality
from clipsel.settings import Precision

_MARKER = re.compile("(start|end)_of_text", re.IGNORECASE)
_SIGLIP_TOKENIZERS = "timm/"


def ran_rightly(card: ModelCard, modality: Modality, device: str, precision: Precision) -> bool:
    """It could drop a QuickGELU, run fp32 as TF32, and take a bare config for a tokenizer."""
    if card.former_activation_differs or (device, precision) == ("cuda", "fp32"):
        return False
    tokenizer = card.text_config.get("hf_tokenizer_name")
    return modality == "image" or not tokenizer or tokenizer.startswith(_SIGLIP_TOKENIZERS)


def saw_rightly(content: Content, stored: Encoded, preprocess: Preprocess) -> bool:
    if isinstance(content, str):
        whole = not stored.cut and len(content) < MAX_CHARACTERS
        return whole and not _MARKER.search(repaired(content))
    with suppress(Unreadable):
        digest, picture = read_picture(content)
        unchanged = digest in (b"", stored.digest)
        return unchanged and isinstance(picture, bytes) and _is_ordinary(picture, preprocess)
    return False


def _is_ordinary(picture: bytes, preprocess: Preprocess) -> bool:
    """Not a strip, a negative or white on transparent, and without a preview fit for a draft."""
    from clipsel.decoding import colours, pictures, windows

    with pictures.opened(picture) as image:
        previews = image.info.get("thumbnails", ()) if image.format == "HEIF" else ()
        return not (
            any(windows.is_long(size, preprocess) for size in (image.size, image.size[::-1]))
            or any(side >= windows.DRAFT_FACTOR * max(preprocess.size) for side in previews)
            or colours.zero_is_white(image)
            or (
                image.has_transparency_data
                and (colours.is_deep(image) or colours.vanishes_on_white(image))
            )
        )
