"""Tagged examples, with the groups and the folds that all their tags share."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from clipsel.errors import InputError
from clipsel.fit.examples import Examples
from clipsel.fit.look_alikes import LookAlikes, join_groups, renumbered
from clipsel.items import Batch, SeenKeys, group_numbers
from clipsel.predict.tag_card import marks_of
from clipsel.settings import LEAST_EXAMPLES, MAX_CLASSES

# A fold's mask lacks a fold's examples, and so understates the final one. But each fold is a fit
# of every tag, so a large set, which loses less by it, has fewer.
_MOST_FOLDS = 8
_FOLDS_OF_LARGE_SET = 5
_LARGE_SET_VALUES = 2**21  # rows x dimensions


@dataclass(frozen=True)
class TagExamples:
    examples: Examples  # each is in the class of its rarest tag, which spreads that over the folds
    tags: list[str]  # the commonest first
    marks: Tensor  # [N, T]: whether each example has each tag
    folds: Tensor  # [N]
    left_out: dict[str, int]  # tags that cannot be held out, and their numbers of items

    @classmethod
    def of(cls, batch: Batch, tag_sets: Sequence[Set[str]], seen: SeenKeys, seed: int) -> Self:
        """Take distinct items of one modality, with the tags of each."""
        counts = Counter(tag for own in tag_sets for tag in own)
        names = sorted(counts, key=lambda tag: (-counts[tag], tag))
        tags = [tag for tag in names if counts[tag] >= LEAST_EXAMPLES]
        if len(tags) > MAX_CLASSES:
            raise InputError(
                f"{len(tags):,} tags are over the limit of {MAX_CLASSES:,}: group them"
            )
        if not tags:
            raise _nothing_left(counts)
        marks = torch.from_numpy(marks_of(tag_sets, tags))
        examples = _grouped(batch, marks, seen)
        is_large = batch.vectors.size > _LARGE_SET_VALUES
        folds = examples.split(_FOLDS_OF_LARGE_SET if is_large else _MOST_FOLDS, seed)

        def can_hold_out(side: Tensor) -> bool:
            independent = len(examples.known_groups[side].unique())
            return independent >= LEAST_EXAMPLES and len(folds[side].unique()) > 1

        is_kept = [can_hold_out(column) and can_hold_out(~column) for column in marks.T]
        kept = [tag for tag, keeps in zip(tags, is_kept, strict=True) if keeps]
        if not kept:
            raise _nothing_left(counts)
        left_out = {tag: counts[tag] for tag in names if tag not in kept}
        return cls(examples, kept, marks[:, is_kept], renumbered(folds), left_out)


def _grouped(batch: Batch, marks: Tensor, seen: SeenKeys) -> Examples:
    rows = torch.from_numpy(batch.vectors)
    named = group_numbers(batch.items)
    known_groups = torch.arange(len(rows)) if named is None else torch.from_numpy(named)
    found = LookAlikes.among(rows, _kinds(marks))
    ranks = torch.arange(1, marks.shape[1] + 1, dtype=torch.int16)
    rarest = renumbered((marks * ranks).amax(1))
    return Examples(
        modality=batch.items[0].modality,
        classes=list(map(str, rarest.unique().tolist())),
        items=batch.items,
        rows=rows,
        labels=rarest,
        groups=join_groups(known_groups, found.with_strays()),
        known_groups=known_groups,
        copy_reach=found.copy_reach,
        seen=seen,
        named_groups={item.group: item.name for item in batch.items if item.group is not None},
    )


def _kinds(marks: Tensor) -> Tensor:
    """Number the items [N] by their whole set of tags, with the uncommon sets as one kind.

    Look-alikes are measured against two items of a kind, or a kind would pass for a scene.
    """
    packed = np.packbits(marks.numpy(), axis=1)
    _, kinds, sizes = np.unique(packed, axis=0, return_inverse=True, return_counts=True)
    return renumbered(torch.from_numpy(np.where(sizes[kinds] >= LEAST_EXAMPLES, kinds, -1)))


def _nothing_left(counts: Counter[str]) -> InputError:
    found = ", ".join(f"'{tag}' has {count:,}" for tag, count in counts.most_common(3))
    return InputError(
        f"a tag needs {LEAST_EXAMPLES} distinct, unrelated items with it and {LEAST_EXAMPLES} "
        f"without, and none has those ({found or 'no item has a tag'}): add items"
    )
