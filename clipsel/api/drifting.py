"""clipsel drift."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from clipsel.api.batches import read_batches
from clipsel.api.judges import answering_modality
from clipsel.api.masks import GivenMask, load_mask, mask_file, mask_origin
from clipsel.api.space import Space
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs, printable_path
from clipsel.hardware import limit_torch_threads
from clipsel.items import Batch, Modality
from clipsel.log import Log, Progress
from clipsel.mask import Mask
from clipsel.results import Drift, Influence
from clipsel.settings import Settings, takes_settings
from clipsel.sources.dataset import Data, Dataset, open_items

if TYPE_CHECKING:
    from clipsel.analysis.tally import Tally

_SIDES = ("reference", "new")
_SHOWN_DIMENSIONS, _SHOWN_ITEMS = 10, 20


@takes_settings
def drift(
    reference: Data,
    new: Data,
    *,
    mask: GivenMask | None = None,
    report: StrPath | None = None,
    progress: Progress | None = None,
    settings: Settings,
) -> Drift:
    """Test whether `new` differs from `reference`, on all dimensions or on the mask's."""
    opened = [
        _one_modality(open_items([{side: data}], settings), settings)
        for side, data in zip(_SIDES, (reference, new), strict=True)
    ]
    check_outputs(
        [report], [settings.config, mask_file(mask), *opened[0].files(), *opened[1].files()]
    )
    log = Log(progress, strict=settings.strict)
    used_mask = None if mask is None else load_mask(mask)
    origins = [mask_origin(used_mask)] if used_mask else []
    origins += [*opened[0].origins, *opened[1].origins]
    space = Space.of(origins, settings, log, embeds=any(side.needs_encoder for side in opened))

    from clipsel.analysis.selection import rank  # torch, once the paths are known to be good
    from clipsel.analysis.shift import Shift
    from clipsel.analysis.study import describe, shortened

    tally, modality = _gather(opened, space, settings)
    samples = [tally.sample(side) for side in _SIDES]
    dimensions = _dimensions(used_mask, modality, samples[0])
    shift = Shift.between(
        samples[0].vectors, samples[1].vectors, dimensions, settings.alpha, settings.seed
    )
    moved = rank(shift.scores)[: min(_SHOWN_DIMENSIONS, len(dimensions))].tolist()
    leading = rank(shift.influence)[:_SHOWN_ITEMS]
    items = [samples[1].items[row] for row in shift.new_rows[leading]]
    result = Drift(
        drift=shift.p_value <= settings.alpha and shift.effect >= settings.min_effect,
        p_value=shift.p_value,
        alpha=settings.alpha,
        effect=round(shift.effect, 8),
        min_effect=settings.min_effect,
        modality=modality,
        sources=[printable_path(source.name) for source in opened],
        counts=[tally.counts[side] for side in _SIDES],
        tested=shift.sides.count[:, 0].long().tolist(),
        width=len(dimensions),
        permutations=shift.permutations,
        dimensions=describe(moved, shift.scores, shift.sides),
        items=list(map(Influence, [i.name for i in items], shortened(shift.influence[leading]))),
        skipped=log.skipped,
        truncated=log.truncated,
    )
    if report is not None:
        from clipsel.api.reports import report_drift

        report_drift(report, result, samples, shortened(shift.scores), items)
    return result


def _one_modality(source: Dataset, settings: Settings) -> Dataset:
    wanted = settings.modality
    others = {each: f"not {wanted}" for each in ("image", "text") if wanted not in (None, each)}
    return source.without(others, harmless=True)


def _gather(sides: list[Dataset], space: Space, settings: Settings) -> tuple["Tally", Modality]:
    from clipsel.analysis.tally import Tally

    limit_torch_threads()
    tally, found = Tally(settings.seed), dict[Modality, None]()
    batches = (
        Batch([replace(item, label=label) for item in batch.items], batch.vectors)
        for label, side in zip(_SIDES, sides, strict=True)
        for batch in read_batches(side, space, space.log)
    )
    for batch in batches:
        for _, part in batch.split_by("modality"):
            if settings.modality in (None, part.items[0].modality):
                found[part.items[0].modality] = None
                tally.add(part)
        if len(found) > 1:
            raise InputError(
                f"drift needs one modality, and found {' and '.join(found)}: "
                "choose or declare one with --modality"
            )
    for label, side in zip(_SIDES, sides, strict=True):
        if label not in tally.counts:
            why = [f". {s.item}: {s.reason}" for s in space.log.skipped if s.label == label]
            raise InputError(f"{side.name} holds nothing to compare{''.join(why[:1])}")
    return tally, next(iter(found))


def _dimensions(mask: Mask | None, modality: Modality, sample: Batch) -> list[int]:
    if mask is None:
        return list(range(sample.vectors.shape[1]))
    if (held := answering_modality(modality, mask.examples)) is None:
        raise InputError(
            f"the mask has no selection for {modality}, only {' and '.join(mask.examples)}"
        )
    return sorted(
        {each for selection in mask.selections_for(held) for each in selection.dimensions}
    )
