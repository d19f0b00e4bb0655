"""Tells a request for tags from one for classes, and refuses what tags cannot do."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from clipsel.errors import InputError
from clipsel.files import StrPath, read_document
from clipsel.mask import Mask
from clipsel.settings import Settings
from clipsel.tag_mask import TagMask

_NO_WORDS = "a tag is learnt from its examples alone"
_REFUSALS = {
    "shared": "each tag has a mask of its own",
    "label_file": _NO_WORDS,
    "label_names": _NO_WORDS,
    "max_per_class": "a sample of each tag would change how common the tags are",
    "rule": "a tag is given by its fitted probability",
    "force_choice": "an item may have no tag",
    "shares": "each tag is taken to be as common as among its examples",
    "label_next": "use clipsel find for the items of one tag",
}


def load_any_mask(given: Mask | TagMask | StrPath) -> Mask | TagMask:
    if isinstance(given, Mask | TagMask):
        return given
    text = read_document(Path(given), "mask")  # once, as it may come through a pipe
    return TagMask.parse(text, given) or Mask.parse(text, given)


def check_settings(settings: Settings, *, has_words: bool = False) -> None:
    if has_words:
        raise InputError(f"--label does not work with tags: {_NO_WORDS}")
    if settings.demands_layers:
        raise InputError("--layers does not work with tags: they are learnt from the embedding")
    defaults = Settings()
    for name, reason in _REFUSALS.items():
        if getattr(settings, name) != getattr(defaults, name):
            flag = "--shared or --per-pair" if name == "shared" else f"--{name.replace('_', '-')}"
            raise InputError(f"{flag} does not work with tags: {reason}")


def for_scoring_classes(settings: Settings, options: Mapping[str, object]) -> Settings:
    """Only a tag has a cut to move. A config file's precision is then meant for evaluate."""
    if options.get("min_precision") is not None:
        raise InputError(
            "--min-precision moves the cuts of tags, and these labels are classes: "
            "to demand it of a mask of classes, give it to clipsel evaluate"
        )
    return replace(settings, min_precision=None)
