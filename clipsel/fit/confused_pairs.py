"""Which classes are hardest to tell apart, without choosing a mask."""

from clipsel.fit.examples import Examples
from clipsel.fit.held_out import HeldOut
from clipsel.fit.shared import Shared
from clipsel.predict.predictor import Predictor
from clipsel.settings import Settings

_MOST_PAIRS = 100


def confused_pairs(examples: Examples, seed: int) -> list[tuple[str, str]]:
    """The hardest first, by the held-out answers of the discriminant on all dimensions."""
    classes = examples.classes
    if len(classes) == 2:
        return [(classes[0], classes[1])]
    selector = Shared(examples, Settings(k=examples.width, seed=seed), ["discriminant"])
    folds, held_out = selector.repeats[0], HeldOut(examples, "fitted")
    for rows, choice in zip(folds.held_out, selector.choose_in_folds(folds), strict=True):
        predictor = Predictor.of(classes, choice.centres.numpy(), choice.selections)
        held_out.add(predictor, rows.nonzero()[:, 0])
    return [(classes[a], classes[b]) for a, b in held_out.hardest_pairs()[:_MOST_PAIRS].tolist()]
