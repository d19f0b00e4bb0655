"""clipsel drift."""

from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

from clipsel.api.judges import answering_modality
from clipsel.api.masks import GivenMask, mask_file, use_mask
from clipsel.embedding.embedder import Embedder
from clipsel.embedding.hardware import limit_torch_threads
from clipsel.embedding.sources import Data, Source, input_files, open_sources
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs, printable_path
from clipsel.items import Batch, Modality, Progress
from clipsel.mask import Mask
from clipsel.results import Drift, Influence
from clipsel.settings import Options, Settings, resolve_settings

if TYPE_CHECKING:
    from clipsel.analysis.tally import Tally

_SIDES = ("reference", "new")
_SHOWN_DIMENSIONS, _SHOWN_ITEMS = 10, 20


def drift(
    reference: Data,
    new: Data,
    *,
    mask: GivenMask | None = None,
    report: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Drift:
    """Test whether `new` differs from `reference`, on all dimensions or on the mask's."""
    settings = resolve_settings(options)
    opened = open_sources([dict(zip(_SIDES, (reference, new), strict=True))], settings)
    check_outputs([report], [options.get("config"), mask_file(mask), *input_files(opened)])
    embedder = Embedder(settings, progress)
    used_mask = None if mask is None else use_mask(mask, embedder)
    opened = [_as_side(source, settings) for source in opened]
    embedder.plan(opened)

    from clipsel.analysis.selection import rank  # torch, once the paths are known to be good
    from clipsel.analysis.shift import Shift
    from clipsel.analysis.study import describe, shortened

    tally, modality = _gather(opened, embedder, settings)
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
        sources=[printable_path(source.path or source.label) for source in opened],
        counts=[tally.counts[side] for side in _SIDES],
        tested=shift.sides.count[:, 0].long().tolist(),
        width=len(dimensions),
        permutations=shift.permutations,
        dimensions=describe(moved, shift.scores, shift.sides),
        items=list(map(Influence, [i.name for i in items], shortened(shift.influence[leading]))),
        skipped=embedder.skipped,
        truncated=embedder.truncated,
    )
    if report is not None:
        from clipsel.api.reports import report_drift

        report_drift(report, result, samples, shortened(shift.scores), items)
    return result


def _as_side(source: Source, settings: Settings) -> Source:
    wanted = settings.modality
    others = {each: f"not {wanted}" for each in ("image", "text") if wanted not in (None, each)}
    return replace(source.without(others, harmless=True), own_labels=False)


def _gather(
    sides: list[Source], embedder: Embedder, settings: Settings
) -> tuple["Tally", Modality]:
    from clipsel.analysis.tally import Tally

    limit_torch_threads()
    tally, found = Tally(settings.seed), dict[Modality, None]()
    for batch in embedder.batches(sides):
        for _, part in batch.split_by("modality"):
            if settings.modality in (None, part.items[0].modality):
                found[part.items[0].modality] = None
                tally.add(part)
        if len(found) > 1:
            raise InputError(
                f"drift needs one modality, and found {' and '.join(found)}: "
                "choose or declare one with --modality"
            )
    for side in sides:
        if side.label not in tally.counts:
            why = [f". {s.item}: {s.reason}" for s in embedder.skipped if s.label == side.label]
            raise InputError(f"{side.path} holds nothing to compare{''.join(why[:1])}")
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
