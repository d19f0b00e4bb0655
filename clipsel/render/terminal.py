"""Shows each command's result in one screen."""

import shlex
from collections.abc import Iterator, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from clipsel.files import plain
from clipsel.render import wording
from clipsel.render.wording import shortcut_question, word_list
from clipsel.results import (
    ClassResult,
    Confusion,
    Dimension,
    Drift,
    Evaluation,
    Explanation,
    Mistake,
    Overall,
    Score,
)

_BAR_CELLS = 10
_SHOWN, _SHOWN_DIMENSIONS, _MOST_ACTIONS = 5, 3, 3
_MOST_TABLE_CLASSES = 12


def score_text(result: Score) -> str:
    console = Console()
    return _captured(console, _score_parts(result, _block(console)))


def _score_parts(result: Score, block: str) -> Iterator[RenderableType]:
    yield _line(str(result.read), "dim")
    yield from map(_line, wording.omissions(result.skipped, result.truncated))
    for overall in result.overall:
        yield from _modality(result, overall, block)
    actions = wording.actions(result)
    if result.mask_path:
        next_step = f"Next: clipsel compare NEW --mask {shlex.quote(result.mask_path)}"
        actions = [*actions[: _MOST_ACTIONS - 1], next_step]
    yield from map(_line, ["", *actions[:_MOST_ACTIONS]])


def _modality(result: Score, overall: Overall, block: str) -> Iterator[RenderableType]:
    mask, pairs, rule = result.mask, result.hardest_pairs(overall.modality), result.rule
    size, metric = wording.mask_size(pairs), wording.metric_name(mask.metric)
    yield _line(wording.title(overall) + (f", {mask.model.name}" if mask.model else ""), "dim")
    yield _line("")
    style = "bold yellow" if overall.verdict == "indistinguishable" else "bold"
    yield _line(wording.headline(overall, rule), style)
    yield _line(wording.size_note(overall, rule, mask.width, size))
    yield from map(_line, wording.basis_notes(overall, rule))
    if result.test and overall is result.overall[-1]:
        style = "bold yellow" if result.test.disagrees or result.test.leaks else "bold"
        for line in wording.test_summary(result.test, overall.accuracy(rule)):
            yield _line(line, style)
    if overall.by_class:
        yield from _heading("The classes are uneven. In a batch with these shares, expect:")
        yield from _classes(overall.by_class)

    yield from _heading("The mean cosine of two new items. More separation means clearer classes.")
    yield _table(wording.separation_rows(overall, mask.width, size))
    which = f" for {' vs '.join(pairs[0].classes)}, the hardest pair" if len(pairs) > 1 else ""
    yield from _heading(
        f"The top dimensions{which}. {metric} is 0 where the classes look the same."
    )
    top = sorted(pairs[0].top, key=lambda each: -each.score)[:_SHOWN_DIMENSIONS]
    yield _dimensions(top, metric, pairs[0].classes, block)


def evaluation_text(result: Evaluation) -> str:
    return _captured(Console(), _evaluation_parts(result))


def _evaluation_parts(result: Evaluation) -> Iterator[RenderableType]:
    yield _line(str(result.read), "dim")
    yield _line("")
    yield from _classes(result.classes)
    if result.errors:
        yield _line("")
        yield _confusion([each.label for each in result.classes], result.confusion, result.confused)
        yield _line("")
        yield from _mistakes(
            "The most confident errors:", result.errors[:_SHOWN], result.error_count
        )
    yield _line("")
    yield from map(_line, wording.omissions(result.skipped, result.truncated))
    yield from map(
        _line,
        wording.unknown_labels(result)
        + wording.open_answers(result)
        + wording.baseline_summary(result),
    )
    yield _line(wording.accuracy_summary(result), "bold")


def explanation_text(result: Explanation) -> str:
    return _captured(Console(), _explanation_parts(result))


def _explanation_parts(result: Explanation) -> Iterator[RenderableType]:
    for pair in result.pairs:
        yield _line(
            f"{' vs '.join(pair.classes)}: telling words (0.5 is chance, 1 is perfect)",
            "bold",
        )
        for name, words in pair.words.items():
            yield _line(f"  {name}: {word_list(words)}")
            for example in words[0].examples[:1] if words else ():
                yield _line(f'    as in "{example}"', "dim")
    yield _line("")
    yield from map(_line, wording.omissions(result.skipped, result.truncated))
    yield from (_line(shortcut_question(each), "yellow") for each in result.shortcuts)
    if not result.shortcuts:
        yield _line("No shortcut found.", "green")


def drift_text(result: Drift) -> str:
    console = Console()
    parts = [_line(wording.drift_title(result), "dim")]
    parts += _heading("The dimensions that changed most. RDD is 0 where nothing changed.")
    parts += [_dimensions(result.dimensions[:_SHOWN], "RDD", ["reference", "new"], _block(console))]
    parts += [_line("")]
    if result.drift:
        parts += [_line("New items most unlike the reference:")]
        parts += [_line(f"  {each.item}") for each in result.items[:_SHOWN]]
    parts += map(_line, wording.omissions(result.skipped, result.truncated))
    parts += [_line(wording.drift_verdict(result), "bold red" if result.drift else "bold green")]
    return _captured(console, iter(parts))


def _classes(classes: Sequence[ClassResult]) -> Iterator[RenderableType]:
    if len(classes) <= _MOST_TABLE_CLASSES:
        yield _table(wording.class_rows(classes))
        return
    weakest = sorted((each for each in classes if each.count), key=lambda each: each.f1)
    yield _table(wording.class_rows(weakest[:_SHOWN]))
    yield _line(f"These are the weakest of {len(classes):,} classes; --json has all.", "dim")


def _heading(text: str) -> list[RenderableType]:
    return [_line(""), _line(text)]


def _mistakes(title: str, shown: Sequence[Mistake], total: int) -> Iterator[RenderableType]:
    yield _line(title)
    yield from (_line(f"  {wording.mistake(each)}") for each in shown)
    if total > len(shown):
        yield _line(f"  and {total - len(shown):,} more")


def _confusion(
    classes: Sequence[str], table: list[list[int]] | None, confused: Sequence[Confusion]
) -> RenderableType:
    if table is None or len(classes) > _MOST_TABLE_CLASSES:
        return _table(wording.confusion_rows(confused[:_SHOWN]))
    rows = [
        [f"{number} {name}", *(str(count or ".") for count in counts)]
        for number, (name, counts) in enumerate(zip(classes, table, strict=True), 1)
    ]
    return _table([["class, nearest to", *(str(n + 1) for n in range(len(rows)))], *rows])


def _dimensions(top: Sequence[Dimension], metric: str, sides: Sequence[str], block: str) -> Table:
    """Each side's bar spans its mean plus and minus its spread."""
    best = max(each.score for each in top) or 1
    rows = [["dim", metric, *(f"{side}: mean (spread)" for side in sides)]]
    for each in top:
        spans = [(m - s, m + s) for m, s in zip(each.means, each.spreads, strict=True)]
        low, high = min(span[0] for span in spans), max(span[1] for span in spans)
        scale = high - low or 1
        bars = [_bar((start - low) / scale, (stop - low) / scale, block) for start, stop in spans]
        rows.append(
            [
                str(each.dimension),
                f"{each.score:#.3g} {_bar(0, each.score / best, block)}",
                *(
                    f"{m:+.3f} ({s:.3f}) {bar}"
                    for m, s, bar in zip(each.means, each.spreads, bars, strict=True)
                ),
            ]
        )
    return _table(rows)


def _bar(start: float, stop: float, block: str) -> str:
    first = min(round(start * _BAR_CELLS), _BAR_CELLS - 1)
    length = max(1, round(stop * _BAR_CELLS) - first)
    return ("." * first + block * length).ljust(_BAR_CELLS, ".")


def _block(console: Console) -> str:
    return "#" if console.options.ascii_only else "■"


def _table(rows: list[list[str]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for place, name in enumerate(rows[0]):
        table.add_column(_line(name), justify="right" if place else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*map(_line, row))
    return table


def _line(text: str, style: str = "") -> RenderableType:
    """A Text is never read as markup."""
    return Text(plain(text), style)


def _captured(console: Console, parts: Iterator[RenderableType]) -> str:
    with console.capture() as capture:
        for part in parts:
            if isinstance(part, Text):
                console.print(part, soft_wrap=True)  # paths stay in one piece
            else:
                console.print(part)
    return capture.get()
