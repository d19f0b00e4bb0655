"""Shows a sorted pile: as sentences, in the terminal, as CSV and as JSON."""

from collections.abc import Iterator, Sequence

from clipsel.files import csv_text, guarded
from clipsel.items import split
from clipsel.render.documents import encode
from clipsel.render.piles import Outputs, span
from clipsel.render.terminal import printed
from clipsel.render.wording import counted
from clipsel.sort_results import LEAST_ANSWERS, Placed, Sorting

_ROWS_AT_ONCE = 10_000  # of a table, whose text is then never in memory as a whole


def sorting_summary(result: Sorting) -> list[str]:
    """Say how far a pile is sorted, the most important sentence first."""
    pile = counted(result.sorted + result.unsorted, "item")
    if not result.sorted:
        return [f"None of the {pile} is sorted yet.", "Name a few, and the rest will follow."]
    names = counted(sum(count > 0 for count in result.tally.values()), "name")
    share = f"{result.sorted:,} of {pile}" if result.unsorted else pile
    lines = [f"Sorted {share} under {names}."]
    if result.accuracy is None:
        basis = counted(result.checked, "label") if result.checked else "the words alone"
        lines.append(f"This rests on {basis}, and may be wrong.")
        lines.append(f"Answers to {LEAST_ANSWERS} questions tell how many are right.")
    elif result.accuracy.interval[0] == 1 and result.checked >= result.sorted:
        lines[0] += " All are right by your labels."
    else:
        right = result.accuracy
        lines[0] += f" About {min(right.estimate, 0.99):.0%} of them are right ({span(right)})."
        lines.append(f"This rests on {counted(result.checked, 'label')}.")
    if result.unsorted:
        lines.append("The others have no name yet, or are marked as unsure.")
    return lines


def sorting_written(result: Sorting, outputs: Outputs) -> list[str]:
    """Say what a run wrote, but for the answers."""
    lines = []
    if outputs.copy_to is not None and result.sorted:
        lines.append(f"The sorted files are copied to {outputs.copy_to}, a folder for each name.")
    if outputs.report is not None:
        lines.append(f"Wrote the report {outputs.report}.")
    if result.mask_accuracy:
        right = result.mask_accuracy
        lines.append(
            f"Wrote the mask {outputs.mask}. On new items like these, expect about "
            f"{min(right.estimate, 0.99):.0%} to be right ({span(right)})."
        )
        lines.append(f"To use it: clipsel compare NEW_PILE --mask {outputs.mask}")
    return lines


def sorting_ending(result: Sorting, outputs: Outputs) -> list[str]:
    """Say on the page's last screen what was written, and what comes next."""
    lines = sorting_summary(result)
    if result.sorted:
        lines.append(", ".join(f"{name} {count:,}" for name, count in result.tally.items()) + ".")
    if result.checked:
        lines.append(f"Your labels are in {outputs.answers}, and the same command goes on.")
    lines += sorting_written(result, outputs)
    return lines + how_to_get(result, outputs)


def how_to_get(result: Sorting, outputs: Outputs) -> list[str]:
    if outputs.copy_to is not None or not result.sorted:
        return []
    return ["To get the result, add --copy-to FOLDER for files, or --csv for a table."]


def sorting_text(result: Sorting, steps: Sequence[str]) -> str:
    """Put the count of each name between the summary and the next steps."""
    text = "".join(map(printed, sorting_summary(result)))
    if result.sorted:
        rows = [[name, f"{count:,}"] for name, count in result.tally.items()]
        text += "\n" + printed([["name", "items"], *rows])
    return text + "".join(map(printed, ["", *steps] if steps else []))


def sorting_csv(answers: list[Placed]) -> Iterator[bytes]:
    yield csv_text([Placed.__struct_fields__]).encode()
    for part in split(answers, _ROWS_AT_ONCE):
        yield csv_text(list(map(_cells, part))).encode()


def sorting_json(result: Sorting) -> bytes:
    fields = {name: value for name, value in vars(result).items() if name != "mask"}
    return encode({"format": "clipsel.sort/1", **fields}) + b"\n"


def standing(placed: Placed) -> str:
    if placed.checked:
        return "checked"
    return "" if placed.probability is None else f"{min(placed.probability, 0.99):.0%}"


def _cells(placed: Placed) -> list[object]:
    answer = guarded(placed.answer or "")
    text = guarded(placed.text or "")
    return [guarded(placed.item), answer, placed.probability, placed.checked, text]
