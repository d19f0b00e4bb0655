"""clipsel drift."""

from itertools import chain
from typing import Unpack

import numpy as np

from clipsel.api.masks import GivenMask, load_mask, mask_file
from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import vocabulary_at_hand
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs, printable_path
from clipsel.hardware import limit_torch_threads
from clipsel.items import Batch, Modality, group_numbers, plain_numbers
from clipsel.log import Progress
from clipsel.mask import Mask
from clipsel.predict.answers import answering_modality
from clipsel.results import Drift, Influence
from clipsel.settings import DriftOptions, lists_options, resolve_settings
from clipsel.sources.dataset import Data, Dataset, open_items

_SHOWN_DIMENSIONS, _SHOWN_ITEMS = 10, 20


@lists_options
def drift(
    reference: Data,
    new: Data,
    *,
    mask: GivenMask | None = None,
    report: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[DriftOptions],
) -> Drift:
    """Test whether `new` differs from `reference`, and say how.

    Args:
        reference: The data as it was: a folder, a table, a file of lines or vectors, or an array.
        new: The data as it is now.
        mask: A Mask or its file, to test its dimensions alone.
        report: An HTML file to write.
        progress: Takes (stage, done, total).

    Returns:
        A Drift, whose `drift` is the verdict.
    """
    settings = resolve_settings(options, DriftOptions)
    wanted = settings.modality
    others = {each: f"not {wanted}" for each in ("image", "text") if wanted not in (None, each)}
    given = [{"reference": reference}, {"new": new}]
    sides = [open_items([side], settings).without(others, harmless=True) for side in given]
    inputs = chain([settings.config, mask_file(mask)], *(side.files() for side in sides))
    check_outputs({"report": report}, inputs)
    used_mask = None if mask is None else load_mask(mask)
    space = EmbeddingSpace.of(sides, settings, progress, used_mask)

    # These import torch, which takes seconds: so only once the request is known to be good.
    from clipsel.explaining.words import describe_change
    from clipsel.fit.ranking import rank
    from clipsel.fit.summary import describe
    from clipsel.shift import Shift

    limit_torch_threads()
    (before, after), counts = _samples(sides, space)
    modality, groups = before.items[0].modality, group_numbers([*before.items, *after.items])
    dimensions = _dimensions(used_mask, modality, space.width)
    shift = Shift([before.vectors, after.vectors], groups, dimensions, settings)

    found = shift.p_value <= settings.alpha and shift.effect >= settings.min_effect
    changes = []
    if found:
        vocabulary = vocabulary_at_hand(space, modality)
        changes = describe_change(before, after, shift.groups.numpy(), vocabulary, settings.seed)
    moved = rank(shift.scores)[: min(_SHOWN_DIMENSIONS, len(dimensions))].tolist()
    leading = rank(shift.influence)[:_SHOWN_ITEMS]
    items = [after.items[row] for row in shift.new_rows[leading]]
    influences = plain_numbers(shift.influence[leading].numpy())
    result = Drift(
        drift=found,
        p_value=shift.p_value,
        alpha=settings.alpha,
        effect=round(shift.effect, 8),
        min_effect=settings.min_effect,
        modality=modality,
        sources=[printable_path(side.name) for side in sides],
        counts=counts,
        tested=shift.tested,
        width=len(dimensions),
        permutations=shift.permutations,
        changes=changes,
        dimensions=describe(moved, shift.scores, shift.sides),
        items=list(map(Influence, [item.name for item in items], influences)),
        skipped=space.log.skipped,
        truncated=space.log.truncated,
    )
    if report is not None:
        from clipsel.api.reports import write_report

        shown = {"sides": [before, after], "scores": shift.scores.tolist(), "items": items}
        write_report(report, "drift", result=result, **shown)
    return result


def _samples(sides: list[Dataset], space: EmbeddingSpace) -> tuple[list[Batch], list[int]]:
    """Draw a seeded sample of each side's rows, copies and all, and count them all."""
    from clipsel.fit.accumulator import Sampler

    settings, log, samples, counts, modalities = space.settings, space.log, [], [], set()
    for side in sides:
        sampler, random = Sampler(), np.random.default_rng(settings.seed)
        count, skipped_before = 0, len(log.skipped)
        for batch in space.read(side):
            for modality, part in batch.split_by("modality"):
                if settings.modality in (None, modality):
                    modalities.add(modality)
                    keys = random.integers(2**64, size=len(part.items), dtype=np.uint64)
                    sampler.offer(part, np.zeros(len(keys), np.intp), keys)
                    count += len(keys)
            if len(modalities) > 1:
                raise InputError(
                    f"drift needs one modality, and found {' and '.join(sorted(modalities))}: "
                    "choose or declare one with --modality"
                )
        if not count:
            why = "".join(f". {s}" for s in log.skipped[skipped_before:][:1])
            raise InputError(f"{side.name} holds nothing to compare{why}")
        samples.append(sampler.sample()[0])
        counts.append(count)
    return samples, counts


def _dimensions(mask: Mask | None, modality: Modality, width: int) -> list[int]:
    if mask is None:
        return list(range(width))
    if (held := answering_modality(modality, mask.examples)) is None:
        raise InputError(
            f"the mask has no selection for {modality}, only {' and '.join(mask.examples)}"
        )
    return sorted({each for own in mask.selections_for(held) for each in own.dimensions})
