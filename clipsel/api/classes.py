"""Whether the classes have enough examples, and the messages for when they do not."""

from collections.abc import Mapping, Sequence

from clipsel.errors import InputError
from clipsel.items import Modality, Skip
from clipsel.settings import FEW_CLASSES, MAX_CLASSES
from clipsel.sources.dataset import Dataset

LEFT_OUT = "left out: "


def usable(dataset: Dataset, least: int) -> Dataset:
    """Refuses at once what the listing rules out, and spares a lacking modality its embedding."""
    if len(dataset.classes) > MAX_CLASSES:
        raise InputError(
            f"{len(dataset.classes):,} classes are over the limit of {MAX_CLASSES:,}: group them"
        )
    if (counts := dataset.listed_counts()) is None:
        return dataset
    lacks = {kind: lack_of(kind, own, dataset.classes, least) for kind, own in counts.items()}
    if all(lacks.values()):
        raise nothing_left(lacks, least, dataset.skipped)
    return dataset.without({kind: LEFT_OUT + lack for kind, lack in lacks.items() if lack})


def lack_of(
    modality: str,
    counts: Mapping[str, int],
    classes: Sequence[str],
    least: int,
    rows: Mapping[str, int] | None = None,
    *,
    strict: bool = False,
) -> str | None:
    """Why this modality cannot be used. Among many classes, a minority may be too small."""
    small = [name for name in classes if counts.get(name, 0) < least]
    if not small or (not strict and len(classes) > max(FEW_CLASSES, 2 * len(small))):
        return None
    name, count = small[0], counts.get(small[0], 0)
    merged = " once copies and groups count as one" if rows and rows.get(name, 0) > count else ""
    return f"class '{name}' has {count} {modality} item(s){merged}, and at least {least} are needed"


def nothing_left(
    lacks: Mapping[str, str | None] | Mapping[Modality, str | None], least: int, skipped: list[Skip]
) -> InputError:
    message = (
        "; ".join(filter(None, lacks.values())) or "the sources hold no pictures, texts or vectors"
    )
    if len(lacks) > 1:
        message += " (pictures, texts and bare vectors are never pooled)"
    if faults := [s for s in skipped if not s.harmless and not s.reason.startswith(LEFT_OUT)]:
        message += f". Skipped {len(faults)}, first {faults[0].item}: {faults[0].reason}"
    way_out = "Add items, or use compare --examples" if least > 1 else "Add items"
    return InputError(f"{message}. {way_out}")
