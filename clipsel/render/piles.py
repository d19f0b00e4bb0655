"""Shows the result of a search: as sentences, in the terminal and as CSV."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from clipsel.files import StrPath, csv_text, guarded
from clipsel.pile_results import Found, Match
from clipsel.render import wording
from clipsel.render.terminal import printed
from clipsel.render.wording import counted, named
from clipsel.results import Estimate

_SCREEN_LINES = 30  # of a usual terminal


class Outputs(NamedTuple):
    """The files and the folder that a run was given to write."""

    answers: StrPath | None
    copy_to: StrPath | None
    report: StrPath | None
    mask: StrPath | None


def sought(words: Sequence[str], *, has_examples: bool) -> str:
    if words:
        return " or ".join(f"“{each}”" for each in words)
    return "items like the examples" if has_examples else "items like those answered yes"


def search_question(words: Sequence[str], *, has_examples: bool) -> str:
    if words:
        return f"Which of these match {sought(words, has_examples=has_examples)}?"
    return f"Which of these are like {'the examples' if has_examples else 'your earlier yeses'}?"


def span(share: Estimate) -> str:
    """Give a share's interval in whole percent, rounded outward."""
    low, high = (round(100 * end, 2) for end in share.interval)
    return f"{math.floor(low)}% to {math.ceil(high)}%"


def found_summary(found: Found) -> list[str]:
    """Say what a search found, the most important sentence first."""
    pile = counted(found.searched, "item")
    answers = counted(found.checked - found.unused, "answer")
    if found.stage == "absent":
        return [
            f"The thing seems to be absent from these {pile}: none of {answers} is yes.",
            "If you know that it is there, try other words or examples.",
        ]
    unused = []
    if found.unused:
        unused.append(
            f"{counted(found.unused, 'answer')} that find did not ask for went into the ranking, "
            "but into no estimate."
        )
    if found.stage == "ranked":
        return [
            f"The best {len(found.matches):,} of {pile}, which may be wrong.",
            "It takes ten or more answers to find's questions, both yes and no, to tell how many "
            "are right.",
            *unused,
        ]
    headline = f"{counted(len(found.matches), 'match', 'matches')} among {pile}."
    if found.precision and found.precision.interval[0] == 1:
        headline += " All are right by your answers."
    elif found.precision:
        right = found.precision
        headline += f" About {right.estimate:.0%} of them are right ({span(right)})."
    lines = [headline]
    if found.count:
        low, high = found.count.interval
        about = f"about {wording.about(found.count, 'of what you want')}"
        lines.append(f"The pile holds {about if low < high else f'{low:,} of what you want'}.")
    more = "More would add little" if found.stage == "settled" else "More would improve it"
    return [*lines, *unused, f"This rests on {answers}. {more}."]


def found_written(found: Found, outputs: Outputs) -> list[str]:
    """Say what a search wrote, but for the answers."""
    lines = []
    if outputs.copy_to is not None and found.matches:
        lines.append(f"The matching files are copied to {outputs.copy_to}.")
    if outputs.report is not None:
        lines.append(f"Wrote the report {outputs.report}.")
    if found.mask_f1:
        f1 = found.mask_f1
        lines.append(
            f"Wrote the mask {outputs.mask}. On another pile like this one, expect an F1 of about "
            f"{f1.estimate:.0%} ({span(f1)})."
        )
        lines.append(f"To use it: clipsel compare NEW_PILE --mask {outputs.mask}")
    return lines


def found_ending(found: Found, outputs: Outputs) -> list[str]:
    """Say on the page's last screen what was written, and what comes next."""
    lines = [f"Your answers are in {outputs.answers}."] if found.checked else []
    lines += found_written(found, outputs)
    lines.append("The same command goes on from these answers.")
    if outputs.copy_to is None:
        lines.append("To get the matches, add --copy-to FOLDER for files, or --csv for a table.")
    return lines


def standing(match: Match) -> str:
    """Give a match's probability, or its score until there is one."""
    if match.checked:
        return "checked"
    probability = match.probability
    return f"{match.score:.1f}" if probability is None else f"{min(probability, 0.99):.0%}"


def found_text(result: Found, steps: Sequence[str]) -> str:
    """List a search's matches, between its summary and the next steps."""
    lines = found_summary(result)
    # The first lines of a long list will have scrolled away.
    ending = [*(lines if len(result.matches) > _SCREEN_LINES else []), *steps]
    if result.matches:
        lines += ["", f"{'score' if result.stage == 'ranked' else 'probability':>11}  item"]
    for each in result.matches:
        lines.append(f"{standing(each):>11}  {named(each.item, each.text)}")
    return "".join(map(printed, [*lines, "", *ending] if ending else lines))


def matches_csv(matches: list[Match]) -> bytes:
    rows = [
        [guarded(each.item), each.score, each.probability, each.checked, guarded(each.text or "")]
        for each in matches
    ]
    return csv_text([Match.__struct_fields__, *rows]).encode()
