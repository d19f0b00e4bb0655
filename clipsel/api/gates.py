"""The gates: each gives a sentence for every demand that a result does not meet."""

from collections import Counter
from collections.abc import Sequence

from clipsel.items import Skip
from clipsel.predict.shares import by_class
from clipsel.render.wording import counted, some
from clipsel.results import Baseline, Evaluation, LayerFigures, Overall
from clipsel.settings import Settings


def class_limits(settings: Settings, classes: Sequence[str]) -> dict[str, dict[str, float]]:
    """Read the least precision and recall of each class. A class's own limit wins."""
    limits = {}
    for figure, entries in (("precision", settings.min_precision), ("recall", settings.min_recall)):
        given = by_class(entries or (), classes, f"--min-{figure}")
        for_all = dict.fromkeys(classes, given[None]) if None in given else {}
        limits[figure] = for_all | {name: given[name] for name in classes if name in given}
    return limits


def on_examples(overall: Overall, layers: LayerFigures | None, settings: Settings) -> list[str]:
    """Judge the cross-validated figures of one modality."""
    accuracy = layers.accuracy if layers else overall.gated_accuracy(settings.rule)
    failed = under("accuracy", accuracy, settings.min_accuracy)
    failed += under("separation", overall.after.separation, settings.min_separation)
    return [f"{overall.modality} {sentence}" for sentence in failed]


def on_test(result: Evaluation, skipped: Sequence[Skip], settings: Settings) -> list[str]:
    """Judge a mask's answers to labelled items, of which these were skipped."""
    classes = [each.label for each in result.classes]
    failed = under("accuracy", result.accuracy, settings.min_accuracy)
    guards_all = settings.min_accuracy is not None or settings.max_drop is not None
    guarded = set(classes) if guards_all else set()
    for figure, limits in class_limits(settings, classes).items():
        guarded.update(limits)
        for each in result.classes:
            if each.count:
                value = getattr(each, figure) or 0
                failed += under(figure, value, limits.get(each.label), f" of '{each.label}'")
    if settings.max_drop is not None and result.baseline is not None:
        failed += _on_baseline(result.baseline, settings.max_drop)
    if not guarded:
        return failed

    untested = [each.label for each in result.classes if each.label in guarded and not each.count]
    if untested:
        failed.append(f"no item tests {some(untested)}: add some, as a gate must see every class")
    if result.unknown_labels:
        failed.append(f"the mask has no class for the labels {some(list(result.unknown_labels))}")
    return failed + on_unread(skipped)


def on_unread(skipped: Sequence[Skip]) -> list[str]:
    """No gate passes on items that it has not seen."""
    unread = [skip for skip in skipped if not skip.harmless]
    if not unread:
        return []
    return [
        f"{counted(len(unread), 'item')} could not be judged, first {unread[0]}. "
        "Mend or remove them, as a gate must see every item"
    ]


def on_answers(tally: Counter[str], expected: str | None) -> list[str]:
    if expected is None or tally[expected] == tally.total():
        return []
    return [f"{tally.total() - tally[expected]} of {tally.total()} answers are not '{expected}'"]


def _on_baseline(baseline: Baseline, most: float) -> list[str]:
    failed = []
    for figure, drop in (("accuracy", baseline.drop), ("mean F1", baseline.f1_drop)):
        if drop > most:
            failed.append(f"the drop of {drop:g} in {figure} is over --max-drop {most:g}")
    lost = baseline.lost_classes + baseline.lost_modalities
    if lost:
        failed.append(f"the baseline answers '{some(lost)}', and the mask does not")
    return failed


def under(figure: str, value: float, least: float | None, whose: str = "") -> list[str]:
    if least is None or value >= least:
        return []
    return [f"{figure} {value:g}{whose} is under --min-{figure} {least:g}"]
