"""The sentences that the terminal and the HTML report share."""

import re
from collections import defaultdict
from collections.abc import Sequence

from clipsel.items import Skip
from clipsel.results import CacheInfo, Comparison, Drift, Export, Overall, PairResult
from clipsel.settings import Rule

NOUNS = {"image": "pictures", "text": "texts", "vector": "vectors"}

# Control characters, line separators, direction overrides and bytes that are not Unicode.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NAMED_FILES = 3


def plain(text: str) -> str:
    """Users' text, with anything that a terminal would act on spelled out."""
    return text if text.isprintable() else _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def metric_name(metric: str) -> str:
    return "RDD" if metric == "rdd" else metric


def mask_size(pairs: Sequence[PairResult]) -> str:
    low, high = min(pair.k for pair in pairs), max(pair.k for pair in pairs)
    return str(low) if low == high else f"{low} to {high}"


def title(overall: Overall) -> str:
    noun = NOUNS[overall.modality]
    if len(overall.classes) > 2:
        return f"{len(overall.classes)} classes, {sum(overall.counts):,} {noun}"
    return f"{' vs '.join(overall.classes)}, {overall.counts[0]:,} + {overall.counts[1]:,} {noun}"


def evidence(overall: Overall) -> str:
    sample = f", on a seeded sample of {overall.evaluated:,}" if overall.sampled else ""
    copies = f"; {overall.copies:,} copies count once" if overall.copies else ""
    return f"Figures are held out, in {overall.folds} folds{sample}{copies}."


def verdict(overall: Overall, rule: Rule) -> str:
    before, after = overall.before, overall.accuracy(rule)
    if overall.verdict == "indistinguishable":
        return (
            f"The classes cannot be told apart with these examples: accuracy is {after:.1%}, "
            f"and chance gives {1 / len(overall.classes):.0%}."
        )
    opening = {
        "helps": "The mask helps",
        "no difference": "The mask makes no difference beyond noise",
        "hurts": "The mask hurts",
    }[overall.verdict]
    return (
        f"{opening}: accuracy goes from {before.accuracy:.1%} to {after:.1%} with the {rule} "
        f"rule, and separation from {before.separation:.3f} to {overall.after.separation:.3f}."
    )


def figure_rows(overall: Overall, width: int, size: str) -> list[list[str]]:
    """The before-and-after table, with its header first."""
    cosine_rows = {
        f"all {width} dimensions": overall.before,
        f"random {size}": overall.random,
        f"mask of {size}": overall.after,
    }
    fitted = overall.fitted
    return [
        ["", "within", "between", "separation", "accuracy", "AUC"],
        *(
            [
                name,
                *(f"{v:z.3f}" for v in (f.within, f.between, f.separation)),
                f"{f.accuracy:.1%}",
                f"{f.auc:.3f}",
            ]
            for name, f in cosine_rows.items()
        ),
        ["mask, fitted rule", "", "", "", f"{fitted.accuracy:.1%}", f"{fitted.auc:.3f}"],
    ]


def pair_rows(pairs: Sequence[PairResult]) -> list[list[str]]:
    return [
        ["hardest pairs", "k", "before", "mask", "fitted"],
        *(
            [
                " vs ".join(p.classes),
                str(p.k),
                *(f"{f.accuracy:.1%}" for f in (p.before, p.after, p.fitted)),
            ]
            for p in pairs
        ),
    ]


def fitted_note(overall: Overall) -> str:
    low, high = overall.fitted.interval
    loss = overall.fitted.log_loss
    return f"Fitted rule: 95% interval {low:.1%} to {high:.1%}, log-loss {loss:.3f}."


def tally(result: Comparison) -> str:
    counts = [f"{count:,} {name}" for name, count in result.tally.items() if count]
    return f"{sum(result.tally.values()):,} answered: {', '.join(counts)}."


def caveat(result: Comparison) -> str | None:
    if result.basis == "mask":
        return None
    return (
        f"Answers from {result.basis} use all dimensions; their probabilities are not calibrated."
    )


def drift_verdict(result: Drift) -> str:
    figures = f"p = {result.p_value:.3g} against alpha {result.alpha:g}, effect {result.effect:.3g}"
    if result.drift:
        return f"Drift: the new {NOUNS[result.modality]} differ from the reference ({figures})."
    if result.p_value <= result.alpha:
        return f"No drift over --min-effect {result.min_effect:g} ({figures})."
    return f"No drift found ({figures})."


def drift_title(result: Drift) -> str:
    sides = [
        f"{name} ({count:,})" for name, count in zip(result.sources, result.counts, strict=True)
    ]
    tested = (
        ""
        if result.tested == result.counts
        else " Tested {:,} and {:,}: a seeded sample, with copies once."
    )
    return f"{sides[1]} against {sides[0]}, on {result.width} dimensions." + tested.format(
        *result.tested
    )


def exported(result: Export) -> str:
    return plain(f"Wrote {result.count:,} vectors of {result.width} dimensions to {result.output}")


def cache_summary(found: CacheInfo) -> str:
    models = ", ".join(found.models) or "none"
    return plain(
        f"{found.path}: {found.vectors:,} vectors, {found.bytes / 1e6:,.1f} MB. Models: {models}"
    )


def omissions(skipped: Sequence[Skip], truncated: Sequence[str]) -> list[str]:
    """One line for each class and reason."""
    groups = defaultdict(list)
    for skip in skipped:
        groups[skip.label, skip.reason.partition(" (")[0]].append(skip.item)
    lines = [
        f"Skipped {len(names):,}{f' in {label}' * bool(label)}, {reason}: {_some(names)}"
        for (label, reason), names in groups.items()
    ]
    if truncated:
        lines.append(
            f"Cut {len(truncated):,} text(s) at the model's context length: {_some(truncated)}"
        )
    return lines


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_FILES
    return ", ".join(names[:_NAMED_FILES]) + (f" and {more:,} more" if more > 0 else "")
