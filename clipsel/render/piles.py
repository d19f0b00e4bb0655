"""Shows the result of a search: as sentences, in the terminal and as CSV."""

import math
from collections.abc import Sequence

from clipsel.files import csv_text, guarded
from clipsel.pile_results import Found, Match
from clipsel.render import wording
from clipsel.render.terminal import printed
from clipsel.render.wording import counted, named

_SCREEN_LINES = 30


def found_summary(found: Found) -> list[str]:
    """Say what a search found, the most important sentence first."""
    pile, answers = counted(found.searched, "item"), counted(found.checked, "answer")
    if found.stage == "absent":
        return [
            f"The thing seems to be absent from these {pile}: none of {answers} is yes.",
            "If you know that it is there, try other words or examples.",
        ]
    if found.stage == "ranked":
        return [
            f"The best {len(found.matches):,} of {pile}, which may be wrong.",
            "It takes ten or more answers, both yes and no, to tell how many are right.",
        ]
    lines = [f"{counted(len(found.matches), 'match', 'matches')} among {pile}."]
    if found.precision:
        low, high = found.precision.interval
        span = f"{math.floor(round(100 * low, 2))}% to {math.ceil(round(100 * high, 2))}%"
        about = f"About {found.precision.estimate:.0%} of them are right ({span})."
        lines[0] += " All are right by your answers." if low == 1 else f" {about}"
    if found.count:
        low, high = found.count.interval
        about = f"about {wording.about(found.count, 'of what you want')}"
        lines.append(f"The pile holds {about if low < high else f'{low:,} of what you want'}.")
    more = "More would add little" if found.stage == "settled" else "More would improve it"
    return [*lines, f"This rests on {answers}. {more}."]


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
        [guarded(m.item), m.score, m.probability, m.checked, guarded(m.text or "")] for m in matches
    ]
    return csv_text([Match.__struct_fields__, *rows]).encode()
