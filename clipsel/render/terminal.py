"""Each command's result in one screen."""

import shlex
from collections.abc import Iterator, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from clipsel.files import plain
from clipsel.render import wording
from clipsel.render.wording import shortcut_question, word_list
from clipsel.results.drift import Drift
from clipsel.results.evaluation import Evaluation
from clipsel.results.explanation import Explanation
from clipsel.results.figures import Confusion, Dimension, Mistake
from clipsel.results.score import Overall, Score

_BAR_CELLS = 10
_SHOWN, _SHOWN_SUSPECTS = 5, 3
_MOST_CONFUSION_CLASSES = 12
_VERDICT_STYLES = {"helps": "bold green", "hurts": "bold red", "indistinguishable": "bold yellow"}


def score_text(result: Score) -> str:
    console = Console()
    return _captured(console, _score_parts(result, _block(console)))


def _score_parts(result: Score, block: str) -> Iterator[RenderableType]:
    yield _line(str(result.read), "dim")
    for overall in result.overall:
        yield from _modality(result, overall, block)
    yield from map(_line, wording.omissions(result.skipped, result.truncated))
    if advice := wording.model_advice(result):
        yield _line(advice)
    if any(each.modality != "vector" and not each.shortcuts for each in result.overall):
        yield _line(wording.EXPLAIN_ADVICE, "dim")
    if result.mask_path:
        yield _line(f"Next: clipsel compare NEW --mask {shlex.quote(result.mask_path)}")
    if result.test:
        style = "bold yellow" if result.test.disagrees or result.test.leaks else "bold"
        for line in wording.test_summary(result.test, result.overall[0].accuracy(result.rule)):
            yield _line(line, style)
    for overall in result.overall:
        which = f"{wording.NOUNS[overall.modality].title()}: " if len(result.overall) > 1 else ""
        size = wording.mask_size(result.hardest_pairs(overall.modality))
        verdict = wording.verdict(overall, result.rule, result.mask.width, size)
        yield _line(which + verdict, _VERDICT_STYLES.get(overall.verdict, "bold"))


def evaluation_text(result: Evaluation) -> str:
    return _captured(Console(), _evaluation_parts(result))


def _evaluation_parts(result: Evaluation) -> Iterator[RenderableType]:
    yield _line(str(result.read), "dim")
    shown = result.classes
    if len(shown) > _MOST_CONFUSION_CLASSES:
        by_recall = sorted(
            (each for each in shown if each.count), key=lambda each: each.recall or 0
        )
        shown = by_recall[:_MOST_CONFUSION_CLASSES]
    yield _table(wording.class_rows(shown))
    if len(shown) < len(result.classes):
        yield _line(
            f"The lowest recalls; {len(result.classes) - len(shown):,} more are in --json.",
            "dim",
        )
    if result.errors:
        yield _confusion([each.label for each in result.classes], result.confusion, result.confused)
        yield _line("")
        yield from _mistakes(
            "The most confident errors:", result.errors[:_SHOWN], result.error_count
        )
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
        yield _line(f"{' vs '.join(pair.classes)}: words, with their held-out AUC", "bold")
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
    parts = [_line(wording.drift_title(result), "bold")]
    parts += [_dimensions(result.dimensions[:_SHOWN], "RDD", ["reference", "new"], _block(console))]
    parts += [_line("")]
    if result.drift:
        parts += [_line("New items most unlike the reference:")]
        parts += [_line(f"  {each.score:7.1f}  {each.item}") for each in result.items[:_SHOWN]]
    parts += map(_line, wording.omissions(result.skipped, result.truncated))
    parts += [_line(wording.drift_verdict(result), "bold red" if result.drift else "bold green")]
    return _captured(console, iter(parts))


def _modality(result: Score, overall: Overall, block: str) -> Iterator[RenderableType]:
    mask, pairs = result.mask, result.hardest_pairs(overall.modality)
    yield _line(wording.title(overall) + (f", {mask.model.name}" if mask.model else ""), "bold")
    yield _table(wording.figure_rows(overall, mask.width, wording.mask_size(pairs)))
    yield _line(wording.evidence(overall), "dim")
    yield _line(wording.fitted_note(overall), "dim")
    if overall.by_class:
        yield _table(wording.class_rows(overall.by_class))
    if len(pairs) == 1:
        yield _dimensions(pairs[0].top, wording.metric_name(mask.metric), overall.classes, block)
    else:
        yield _table(wording.pair_rows(pairs[:_SHOWN]))
        yield _confusion(overall.classes, overall.confusion, overall.confused)
    yield _line("")
    for note in wording.group_notes(overall, result.rule):
        yield _line(note, "yellow")
    for names in overall.conflicts[:_SHOWN]:
        yield _line(f"In more than one class: {' = '.join(names)}", "yellow")
    if len(overall.conflicts) > _SHOWN:
        yield _line(f"  and {len(overall.conflicts) - _SHOWN:,} more: see --json")
    for shortcut in overall.shortcuts[:_SHOWN_SUSPECTS]:
        yield _line(f"{shortcut_question(shortcut)} clipsel explain looks further.", "yellow")
    if overall.suspects and overall.verdict != "indistinguishable":
        yield from _mistakes(
            "Check these labels:", overall.suspects[:_SHOWN_SUSPECTS], overall.suspect_count
        )
        yield _line(wording.SUSPECTS_ADVICE, "dim")


def _mistakes(title: str, shown: Sequence[Mistake], total: int) -> Iterator[RenderableType]:
    yield _line(title)
    yield from (_line(f"  {wording.mistake(each)}") for each in shown)
    if total > len(shown):
        yield _line(f"  and {total - len(shown):,} more")


def _confusion(
    classes: Sequence[str], table: list[list[int]] | None, confused: Sequence[Confusion]
) -> RenderableType:
    if table is None or len(classes) > _MOST_CONFUSION_CLASSES:
        return _table(wording.confusion_rows(confused[:_SHOWN]))
    rows = [
        [f"{number} {name}", *(str(count or ".") for count in counts)]
        for number, (name, counts) in enumerate(zip(classes, table, strict=True), 1)
    ]
    return _table([["class, answered as", *(str(n + 1) for n in range(len(rows)))], *rows])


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
                console.print("", part)
    return capture.get()
