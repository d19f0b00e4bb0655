"""Shows what the commands find with tags: as sentences, in the terminal and as CSV."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from clipsel.files import csv_text, guarded, plain
from clipsel.render import wording
from clipsel.render.wording import chance, counted, some
from clipsel.results import Mistake
from clipsel.settings import LEAST_EXAMPLES
from clipsel.tag_labels import label_with, tags_of
from clipsel.tag_results import TagAnswer, TagComparison, TagEvaluation, TagScore, TagSuspect

Rows = list[list[str]]  # a table, with its header first
Parts = Iterator[str | tuple[str, str] | Rows]  # a tuple is a line and its style

_MOST_TABLE_TAGS = 30  # about a screen
_NAMED_TAGS = 10  # about two lines
_SHOWN_ERRORS = 5
_WIDEST_COLUMN = 60  # of tags with their probabilities: it leaves room for the item


def listed(tags: Iterable[str]) -> str:
    return ", ".join(tags) or "no tag"


def in_label(label: str) -> str:
    return listed(sorted(tags_of(label)))


def with_chances(answer: TagAnswer) -> str:
    return listed(f"{tag} {chance(answer.probabilities[tag])}" for tag in answer.tags)


def title(result: TagScore) -> str:
    mask = result.mask
    items = f"{result.count:,} distinct {wording.NOUNS[mask.modality]}"
    if result.sampled:
        items = f"a seeded sample of {items}"
    model = f", {mask.model.name}" if mask.model else ""
    return f"{counted(len(mask.tags), 'tag')}, {items}{model}"


def f1_summary(result: TagScore | TagEvaluation, where: str) -> str:
    return (
        f"{where}, the F1 is {result.micro_f1:.1%} over all answers (micro), and "
        f"{result.macro_f1:.1%} for the average tag (macro)."
    )


def score_notes(result: TagScore) -> list[str]:
    notes = []
    if test := result.test:
        notes.append(f1_summary(test, f"On {counted(test.count, 'test item')}"))
        if test.leaks:
            item, example = test.leaks[0]
            notes.append(
                f"{counted(test.leak_count, 'test item')} also stand among the examples, or are "
                f"related to one, which flatters the test: {item} = {example}."
            )
        notes += _unknown_note(test)
    if result.left_out:
        names = [f"{tag} ({count:,})" for tag, count in result.left_out.items()]
        notes.append(
            f"Left out, as a tag needs {LEAST_EXAMPLES} unrelated items with it and "
            f"{LEAST_EXAMPLES} without: {some(names, most=_NAMED_TAGS)}."
        )
    return notes


def evaluation_notes(result: TagEvaluation) -> list[str]:
    low, high = result.interval
    notes = [
        f"{result.plain_accuracy:.1%} of the items get exactly their tags. The average tag's "
        f"balanced accuracy is {result.accuracy:.1%} (95% interval {low:.0%} to {high:.0%})."
    ]
    if baseline := result.baseline:
        notes.append(
            f"On the tags that both know, the baseline has a macro F1 of {baseline.f1:.1%}, and "
            f"this mask {baseline.f1 - baseline.f1_drop:.1%}."
        )
        if baseline.lost_classes:
            notes.append(f"Only the baseline knows {some(baseline.lost_classes)}.")
    return notes + _unknown_note(result)


def _unknown_note(result: TagEvaluation) -> list[str]:
    if not result.unknown_labels:
        return []
    names = [f"{tag} ({count:,})" for tag, count in result.unknown_labels.items()]
    return [f"Not judged, as the mask has no such tag: {some(names, most=_NAMED_TAGS)}."]


def score_rows(result: TagScore) -> Rows:
    rows = [["tag", "items", "dims", "precision", "recall", "F1", "cut", "separation"]]
    for each in result.tags:
        shares = map(_percent, (each.precision, each.recall, each.f1, each.cut))
        separation = "" if each.separation is None else f"{each.separation:.3f}"
        rows.append([each.tag, f"{each.count:,}", str(each.k), *shares, separation])
    return rows


def evaluation_rows(result: TagEvaluation) -> Rows:
    rows = [["tag", "items", "precision", "recall", "F1"]]
    for each in result.classes:
        shares = (each.precision, each.recall, each.f1 if each.count else None)
        rows.append([each.label, f"{each.count:,}", *map(_percent, shares)])
    return rows


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def tally(result: TagComparison) -> str:
    given = sorted(result.tally.items(), key=lambda pair: -pair[1])
    names = [f"{count:,} {tag}" for tag, count in given if count]
    tagged = f"{some(names, most=_NAMED_TAGS)}; " if names else ""
    return f"{counted(result.count, 'item')}: {tagged}{result.untagged:,} with no tag."


def _suspect(found: TagSuspect) -> str:
    name = wording.named(found.item, found.text)
    return f"{name} has {listed(found.tags)}, and looks like {listed(found.looks_like)}"


def _mistake(found: Mistake) -> str:
    name = wording.named(found.item, found.text)
    return f"{name} has {in_label(found.label)}, and got {in_label(found.answer)}"


def _table(rows: Rows) -> Parts:
    yield rows[: 1 + _MOST_TABLE_TAGS]
    if len(rows) > 1 + _MOST_TABLE_TAGS:
        yield f"These are the commonest of {len(rows) - 1:,} tags; --json has all.", "dim"


def score_parts(result: TagScore) -> Parts:
    yield str(result.read), "dim"
    yield from wording.omissions(result.skipped, result.truncated)
    yield title(result), "dim"
    yield ""
    yield from _table(score_rows(result))
    yield ""
    yield f1_summary(result, "On new items"), "bold"
    yield from score_notes(result)
    if result.suspects:
        yield (
            f"{counted(result.suspect_count, 'label')} may be wrong: "
            f"{_suspect(result.suspects[0])}. --suspects FILE.csv lists them for you to correct."
        )
    if result.mask_path:
        yield f"Next: clipsel compare NEW --mask {shlex.quote(result.mask_path)}"


def evaluation_parts(result: TagEvaluation) -> Parts:
    yield str(result.read), "dim"
    yield ""
    yield from _table(evaluation_rows(result))
    if result.errors:
        yield from ["", "The most confident errors:"]
        yield from (f"  {_mistake(each)}" for each in result.errors[:_SHOWN_ERRORS])
        if result.error_count > _SHOWN_ERRORS:
            yield f"  and {result.error_count - _SHOWN_ERRORS:,} more"
    yield from ["", *wording.omissions(result.skipped, result.truncated)]
    yield from evaluation_notes(result)
    yield f1_summary(result, f"On {counted(result.count, 'item')}"), "bold"


def comparison_parts(result: TagComparison) -> Parts:
    yield from ["", tally(result)]


def table_rows(answers: Sequence[TagAnswer], *, first: bool) -> str:
    cells = [(with_chances(each), wording.named(each.item, each.text)) for each in answers]
    if first:
        cells.insert(0, ("tags", "item"))
    width = min(_WIDEST_COLUMN, max(len(tags) for tags, _ in cells))
    return "".join(f"{plain(tags):<{width}}  {plain(item)}\n" for tags, item in cells)


def csv_rows(answers: Sequence[TagAnswer], *, first: bool) -> bytes:
    """The column of tags holds a JSON list, so that no name can be taken for two."""
    rows: list[list[object]] = []
    if first:
        probabilities = [guarded(f"probability:{tag}") for tag in answers[0].probabilities]
        rows.append(["item", "tags", "text", *probabilities])
    for each in answers:
        cells = map(guarded, (each.item, label_with(each.tags), each.text or ""))
        rows.append([*cells, *each.probabilities.values()])
    return csv_text(rows).encode()
