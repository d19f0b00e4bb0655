"""The sentences for what `explain` finds, which the terminal and the HTML report share."""

from collections.abc import Sequence

from clipsel.results.explanation import Shortcut, Word

NO_WORDS = "No word marks this class beyond chance."


def shortcut_question(shortcut: Shortcut) -> str:
    """A question, since only the user knows whether the difference is real."""
    noun = "texts" if shortcut.kind == "length" else "pictures"
    return (
        f"The {noun} of {shortcut.label} tend to be {shortcut.trait}: that alone tells the class "
        f"apart with an AUC of {shortcut.auc:.2f}. Will new {noun} differ in the same way, "
        "or is this a shortcut?"
    )


def word_list(words: Sequence[Word]) -> str:
    """Such as: plaid 0.91, collar 0.84, buttons 0.55 (could be chance)."""
    return ", ".join(map(_with_auc, words)) or NO_WORDS


def _with_auc(word: Word) -> str:
    doubt = "" if word.significant else " (could be chance)"
    return f"{word.word} {word.auc:.2f}{doubt}"
