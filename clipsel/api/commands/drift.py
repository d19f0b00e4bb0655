"""clipsel drift."""

from itertools import chain
from typing import Unpack

import numpy as np

from clipsel.api import gates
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
from clipsel.settings import DriftOptions, Settings, lists_options, resolve_settings
from clipsel.sources.dataset import Data, Dataset, open_items

_SHOWN_DIMENSIONS = 10  # a table that can be read at a glance
_SHOWN_ITEMS = 20  # enough pictures to see what they have in common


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
        A Drift, whose `drift` is the verdict. Its `failed_gates` tells of items that were not read.
    """
    settings = resolve_settings(options, DriftOptions)
    sides = [_open_side("reference", reference, settings), _open_side("new", new, settings)]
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
    before, before_count = _sample(sides[0], space)
    modality = before.items[0].modality
    after, after_count = _sample(sides[1], space, modality)
    groups = group_numbers([*before.items, *after.items])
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
        counts=[before_count, after_count],
        tested=shift.tested,
        width=len(dimensions),
        permutations=shift.permutations,
        changes=changes,
        dimensions=describe(moved, shift.scores, shift.sides),
        items=list(map(Influence, [item.name for item in items], influences)),
        skipped=space.log.skipped,
        truncated=space.log.truncated,
        failed_gates=gates.on_unread(space.log.skipped),
    )
    if report is not None:
        from clipsel.api.reports import write_report

        scores = shift.scores.tolist()
        write_report(
            report, "drift", result=result, sides=[before, after], scores=scores, items=items
        )
    return result


def _open_side(name: str, data: Data, settings: Settings) -> Dataset:
    """Open one side, less the items of any modality that was not asked for."""
    wanted = settings.modality
    reasons = {each: f"not {wanted}" for each in ("image", "text") if wanted not in (None, each)}
    return open_items([{name: data}], settings).without(reasons, harmless=True)


def _sample(
    side: Dataset, space: EmbeddingSpace, other_side: Modality | None = None
) -> tuple[Batch, int]:
    """Draw a seeded sample of a side's rows, copies and all, and count them all."""
    from clipsel.fit.accumulator import Sampler

    sampler = Sampler()
    random = np.random.default_rng(space.settings.seed)
    modalities = set() if other_side is None else {other_side}
    skipped_before = len(space.log.skipped)
    count = 0
    for batch in space.read(side):
        for modality, part in batch.split_by("modality"):
            if space.settings.modality in (None, modality):
                modalities.add(part.items[0].modality)
                keys = random.integers(2**64, size=len(part.items), dtype=np.uint64)
                sampler.offer(part, np.zeros(len(keys), np.intp), keys)
                count += len(keys)
        if len(modalities) > 1:
            raise InputError(
                f"drift needs one modality, and found {' and '.join(sorted(modalities))}: "
                "choose or declare one with --modality"
            )
    if not count:
        skipped = space.log.skipped[skipped_before:]
        why = f". {skipped[0]}" if skipped else ""
        raise InputError(f"{side.name} holds nothing to compare{why}")
    sample, _ = sampler.sample()
    return sample, count


def _dimensions(mask: Mask | None, modality: Modality, width: int) -> list[int]:
    if mask is None:
        return list(range(width))
    answering = answering_modality(modality, mask.examples)
    if answering is None:
        raise InputError(
            f"the mask has no selection for {modality}, only {' and '.join(mask.examples)}"
        )
    selections = mask.selections_for(answering)
    return sorted({dimension for selection in selections for dimension in selection.dimensions})
