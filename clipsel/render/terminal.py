"""Shows each command's result in one screen."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from rich.cells import cell_len

from clipsel import results, tag_results
from clipsel.files import plain
from clipsel.render import tags, wording
from clipsel.results import UNDECIDED, UNRELATED

Rows = list[list[str]]  # a table, with its header first
Parts = Iterator[str | tuple[str, str] | Rows]  # a tuple is a line and its style

_BAR_CELLS = 10  # three bars and their figures fit 100 columns
# These keep a result to one screen.
_SHOWN = 5
_SHOWN_DIMENSIONS = 3
_MOST_ACTIONS = 3
_MOST_TABLE_CLASSES = 12


def text(result: Any) -> str:
    """Give what a command prints of its result. Of `compare`, that is what follows the rows."""
    shows: dict[type, Any] = {
        results.Score: _score,
        results.Comparison: _comparison,
        results.Evaluation: _evaluation,
        results.Explanation: _explanation,
        results.Drift: _drift,
        results.Export: _export,
        results.CacheInfo: _cache,
        tag_results.TagScore: tags.score_parts,
        tag_results.TagComparison: tags.comparison_parts,
        tag_results.TagEvaluation: tags.evaluation_parts,
    }
    return "".join(map(printed, shows[type(result)](result)))


def _score(result: results.Score) -> Parts:
    yield str(result.read), "dim"
    yield from wording.omissions(result.skipped, result.truncated)
    for overall in result.overall:
        yield from _modality(result, overall)
    actions = wording.actions(result)
    if result.mask_path:
        next_step = f"Next: clipsel compare NEW --mask {shlex.quote(result.mask_path)}"
        actions = [*actions[: _MOST_ACTIONS - 1], next_step]
    yield from ["", *actions[:_MOST_ACTIONS]]


def _modality(result: results.Score, overall: results.Overall) -> Parts:
    mask = result.mask
    pairs = result.hardest_pairs(overall.modality)
    rule = result.rule
    size = wording.mask_size(pairs)
    metric = wording.metric_name(mask.metric)
    yield wording.title(overall) + (f", {mask.model.name}" if mask.model else ""), "dim"
    style = "bold" if overall.has_skill else "bold yellow"
    yield ""
    if result.layers:
        headline, how, hand_over = wording.layer_summary(result.layers, 1 / len(overall.classes))
        yield headline, "bold"
        yield how
        yield from _test(result.test, result.layers.accuracy)
        yield from ["", hand_over, wording.headline(overall, rule, "It")]
    else:
        yield wording.headline(overall, rule), style
    yield wording.size_note(overall, rule, mask.width, size)
    yield from wording.basis_notes(overall, rule)
    if overall is result.overall[-1] and not result.layers:
        yield from _test(result.test, overall.accuracy(rule))
    if overall.by_class:
        yield from ["", wording.by_class_caption(overall)]
        yield from _classes(overall.by_class)

    yield from ["", "The mean cosine of two new items. More separation means clearer classes."]
    yield wording.separation_rows(overall, mask.width, size)
    which = f" for {' vs '.join(pairs[0].classes)}, the hardest pair" if len(pairs) > 1 else ""
    yield from ["", f"The top dimensions{which}. {metric} is 0 where the classes look the same."]
    top = sorted(pairs[0].top, key=lambda each: -each.score)[:_SHOWN_DIMENSIONS]
    yield _dimensions(top, metric, pairs[0].classes)


def _test(test: results.TestResult | None, expected: float) -> Parts:
    if test:
        style = "bold yellow" if test.disagrees or test.leaks else "bold"
        for line in wording.test_summary(test, expected):
            yield line, style


def table_rows(answers: list[Any], *, first: bool) -> str:
    """Pad the lines by hand: a rich table would hold every row, and takes a millisecond on each."""
    if isinstance(answers[0], tag_results.TagAnswer):
        return tags.table_rows(answers, first=first)
    names = answers[0].before or {name for a in answers for name in (a.nearest, a.runner_up)}
    width = max(cell_len(plain(name)) for name in [*names, UNDECIDED, UNRELATED])
    headers = _padded("answer", width), "probability", _padded("or else", width + 7), "item"
    lines = ["  ".join(headers)] if first else []
    for each in answers:
        probability = ""
        other = " " * (width + 7)
        if each.names_class:
            probability = wording.chance(each.probability)
            other = _class_and_chance(each.runner_up, each.runner_up_probability, width)
        elif UNDECIDED in each.answer:
            other = _class_and_chance(each.nearest, each.probability, width)
        item = plain(wording.named(each.item, each.text))
        lines.append(f"{_padded(each.answer, width)}  {probability:>11}  {other}  {item}")
    return "\n".join(lines) + "\n"


def _class_and_chance(name: str, probability: float, width: int) -> str:
    return f"{_padded(name, width)} {wording.chance(probability):>6}"


@lru_cache(4096)
def _padded(name: str, width: int) -> str:
    return plain(name) + " " * (width - cell_len(plain(name)))


def _comparison(result: results.Comparison) -> Parts:
    if result.label_next:
        yield from ["", "Label these next, as they would teach most:"]
        yield from (f"  {wording.named(each.item, each.text)}" for each in result.label_next)
        yield "To label a pile in your browser: clipsel sort PILE --answers answers.csv --review"
    yield from ["", wording.tally(result), *wording.share_notes(result)]


def _evaluation(result: results.Evaluation) -> Parts:
    yield str(result.read), "dim"
    yield ""
    yield from _classes(result.classes)
    if result.errors:
        yield ""
        yield wording.confusion_rows(result.confused[:_SHOWN])
        yield from ["", "The most confident errors:"]
        yield from (f"  {wording.mistake(each)}" for each in result.errors[:_SHOWN])
        if result.error_count > _SHOWN:
            yield f"  and {result.error_count - _SHOWN:,} more"
    yield from ["", *wording.omissions(result.skipped, result.truncated)]
    yield from wording.evaluation_notes(result)
    yield wording.accuracy_summary(result), "bold"


def _explanation(result: results.Explanation) -> Parts:
    for pair in result.pairs:
        yield f"{' vs '.join(pair.classes)}: telling words (0.5 is chance, 1 is perfect)", "bold"
        for name, words in pair.words.items():
            yield f"  {name}: {wording.word_list(words)}"
            if words and words[0].examples:
                yield f'    as in "{words[0].examples[0]}"', "dim"
    yield from ["", *wording.omissions(result.skipped, result.truncated)]
    yield from ((wording.shortcut_question(each), "yellow") for each in result.shortcuts)
    if not result.shortcuts:
        yield "No shortcut found.", "green"


def _drift(result: results.Drift) -> Parts:
    yield wording.drift_title(result), "dim"
    yield from ["", "The dimensions that changed most. RDD is 0 where nothing changed."]
    yield _dimensions(result.dimensions[:_SHOWN], "RDD", ["reference", "new"])
    yield ""
    if result.drift:
        yield "New items most unlike the reference:"
        yield from (f"  {each.item}" for each in result.items[:_SHOWN])
    yield from wording.omissions(result.skipped, result.truncated)
    yield wording.drift_verdict(result), "bold red" if result.drift else "bold green"


def _export(result: results.Export) -> Parts:
    yield f"Wrote {result.count:,} vectors of {result.width} dimensions to {result.output}"


def _cache(cache: results.CacheInfo) -> Parts:
    models = ", ".join(cache.models) or "none"
    yield f"{cache.path}: {cache.vectors:,} vectors, {cache.bytes / 1e6:,.1f} MB. Models: {models}"


def _classes(classes: Sequence[results.ClassResult]) -> Parts:
    if len(classes) <= _MOST_TABLE_CLASSES:
        yield wording.class_rows(classes)
    else:
        weakest = sorted((each for each in classes if each.count), key=lambda each: each.f1)
        yield wording.class_rows(weakest[:_SHOWN])
        yield f"These are the weakest of {len(classes):,} classes; --json has all.", "dim"


def _dimensions(top: Sequence[results.Dimension], metric: str, sides: Sequence[str]) -> Rows:
    """Tabulate dimensions. Each side's bar spans its mean plus and minus its spread."""
    best = max(each.score for each in top) or 1
    rows = [["dim", metric, *(f"{side}: mean (spread)" for side in sides)]]
    for each in top:
        figures = list(zip(each.means, each.spreads, strict=True))
        low = min(mean - spread for mean, spread in figures)
        high = max(mean + spread for mean, spread in figures)
        row = [str(each.dimension), f"{each.score:#.3g} {_bar(0, each.score, 0, best)}"]
        for mean, spread in figures:
            bar = _bar(mean - spread, mean + spread, low, high)
            row.append(f"{mean:+.3f} ({spread:.3f}) {bar}")
        rows.append(row)
    return rows


def _bar(start: float, stop: float, low: float, high: float) -> str:
    """Draw a span, on an axis from `low` to `high`."""
    length = high - low or 1
    first = min(round(_BAR_CELLS * (start - low) / length), _BAR_CELLS - 1)
    last = round(_BAR_CELLS * (stop - low) / length)
    block = "■" if (sys.stdout.encoding or "utf").lower().startswith("utf") else "#"
    return ("." * first + block * max(1, last - first)).ljust(_BAR_CELLS, ".")


def printed(part: str | tuple[str, str] | Rows) -> str:
    """Turn one part into text. Users' words go to rich as Text, which is never read as markup."""
    if isinstance(part, str):
        return plain(part) + "\n"
    from rich.console import Console  # a result of plain lines need not wait for these
    from rich.table import Table
    from rich.text import Text

    console = Console()
    table = Table(box=None, pad_edge=False, header_style="bold")
    with console.capture() as capture:
        if isinstance(part, tuple):
            console.print(Text(plain(part[0]), part[1]), soft_wrap=True)  # paths stay in one piece
        else:
            header, *rows = ([Text(plain(cell)) for cell in row] for row in part)
            for place, name in enumerate(header):
                table.add_column(name, justify="right" if place else "left", overflow="fold")
            for row in rows:
                table.add_row(*row)
            console.print(table)
    return capture.get()
