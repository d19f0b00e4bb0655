"""Makes a mask from a pile as a search or a sorting has labelled it, and tries it out."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from clipsel.api.masks import predictors_of
from clipsel.api.space import EmbeddingSpace
from clipsel.finding.pile import Floats, Pile, spread
from clipsel.fit.examples import Examples
from clipsel.fit.masks import fit_mask
from clipsel.items import Batch, Indices, Item, Modality
from clipsel.mask import Mask
from clipsel.predict.answers import Answerer
from clipsel.settings import Settings

_MOST_ROWS = 10_000  # in a fit, shared among the classes: more would hardly change a mask
_FOLDS = 4  # each is one more fit


class PileMask(NamedTuple):
    mask: Mask
    said: Indices  # [items]: answers of masks that did not see the item; past the classes for none


def fit_pile_mask(
    pile: Pile,
    modality: Modality,
    members: dict[str, Indices],
    shares: Floats,
    space: EmbeddingSpace,
) -> PileMask:
    """Fit the usual selector on each class's distinct rows, at these shares of the classes."""
    classes = list(members)
    quota = _MOST_ROWS // len(classes)
    kept = [spread(rows, quota) for rows in members.values()]

    def fitted(rows_by_class: Sequence[Indices], settings: Settings) -> Mask:
        labels = np.repeat(classes, [len(rows) for rows in rows_by_class]).tolist()
        vectors = pile.take(np.concatenate(rows_by_class))
        examples = Examples.of_rows(modality, vectors, labels, settings.seed)
        mask, _ = fit_mask(examples, settings, space.model)
        named_shares = dict(zip(classes, shares.tolist(), strict=True))
        return msgspec.structs.replace(mask, shares=named_shares)

    space.log.begin("Selecting dimensions")
    mask = fitted(kept, space.settings)

    space.log.begin("Judging the mask")
    same_size = msgspec.structs.replace(space.settings, k=len(mask.selections[0].dimensions))
    folds = np.arange(len(pile.original)) % _FOLDS
    for rows in kept:
        folds[rows] = np.arange(len(rows)) % _FOLDS
    said = np.zeros(len(pile.original), np.intp)
    for fold in range(_FOLDS):
        partial = fitted([rows[folds[rows] != fold] for rows in kept], same_size)
        answerer = Answerer(predictors_of(partial), same_size, partial.shares, sees_batch=False)
        for places, vectors in pile.blocks(pile.distinct[folds[pile.distinct] == fold]):
            batch = Batch([Item("", "", modality)] * len(vectors), vectors)
            said[places] = answerer.decide(answerer.score(batch)).said
    return PileMask(mask, said[pile.original[: pile.size]])
