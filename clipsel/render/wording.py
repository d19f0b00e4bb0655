"""The sentences that the terminal and the HTML report share."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from clipsel import results
from clipsel.items import Skip
from clipsel.results import UNDECIDED, UNRELATED
from clipsel.settings import DEFAULT_MODEL, Rule

NOUNS = {"image": "pictures", "text": "texts", "vector": "vectors"}

_TALLIED_CLASSES = 10  # about two lines of a terminal
_SHOWN_CHARACTERS = 100  # of a text: about one line
_MANY_EXAMPLES = 200  # fewer were probably picked, so their shares say little of new items
_GOOD_ENOUGH = 0.95  # under this accuracy, another model is worth a try
TEXT_MODEL_ADVICE = "--model text makes fewer errors on English texts, and is faster."
NO_WORDS = "No word marks this class beyond chance."
SUSPECTS_ADVICE = (
    "Correct the wrong ones (--suspects, then --relabel). Do not delete them: without its hard "
    "items, a set scores higher and answers no better."
)


def metric_name(metric: str) -> str:
    return "RDD" if metric == "rdd" else metric


def mask_size(pairs: Sequence[results.PairResult]) -> str:
    low, high = min(pair.k for pair in pairs), max(pair.k for pair in pairs)
    return str(low) if low == high else f"{low} to {high}"


def title(overall: results.Overall) -> str:
    noun = NOUNS[overall.modality]
    if len(overall.classes) > 2:
        return f"{len(overall.classes)} classes, {sum(overall.counts):,} {noun}"
    return f"{' vs '.join(overall.classes)}, {overall.counts[0]:,} + {overall.counts[1]:,} {noun}"


def headline(overall: results.Overall, rule: Rule, subject: str = "The mask") -> str:
    """Say how often the mask is right on new items, against chance."""
    low, high = overall.fitted.interval
    interval = f" (95% interval {low:.0%} to {high:.0%})" if rule == "fitted" else ""
    each = ", with each class counting equally" if overall.by_class else ""
    where = " of new groups" if overall.ungrouped_accuracy is not None else " of new items"
    right = f"{subject} is right on {overall.accuracy(rule):.1%}{where}{interval}{each}."
    chance = f"{100 / len(overall.classes):.3g}%"
    # Undecided items count as wrong, so at uneven shares the interval says nothing of skill.
    reaches_chance = rule == "fitted" and not overall.shares and low <= 1 / len(overall.classes)
    if not overall.has_skill or reaches_chance:
        few = "examples" if overall.ungrouped_accuracy is None else f"{overall.groups:,} groups"
        return f"{right} These {few} cannot show that it beats chance, which is {chance}."
    return f"{right} Chance is {chance}."


def layer_summary(layers: results.LayerFigures, chance: float) -> list[str]:
    """Say how the inner layers do, the headline first, and what the embedding is left for."""
    low, high = layers.interval
    gain = 100 * (layers.accuracy - layers.embedding_accuracy)
    return [
        f"The mask is right on {layers.accuracy:.1%} of new pictures (95% interval {low:.0%} to "
        f"{high:.0%}). Chance is {100 * chance:.3g}%.",
        f"It answers pictures from {layers.k:,} dimensions of the model's inner layers, and stops "
        f"after layer {layers.depth} of {layers.of}. That is {abs(gain):.1f} points "
        f"{'better' if gain >= 0 else 'worse'} than the embedding on the same pictures.",
        "The mask also holds a selection on the embedding, for stored vectors and apply. "
        "The figures below are of that one.",
    ]


def size_note(overall: results.Overall, rule: Rule, width: int, size: str) -> str:
    if size == str(width):
        shorter = overall.shorter
        cost = f", as {shorter.k} would cost {100 * shorter.cost:.1f} points" if shorter else ""
        return f"It keeps all {width} dimensions{cost}."
    masked = overall.accuracy(rule)
    unmasked = overall.unmasked_accuracy(rule)
    comparison = {
        "helps": "which is worse",
        "hurts": f"so the mask costs {100 * (unmasked - masked):.1f} points",
    }.get(overall.verdict, "which is the same within noise")
    each = " for each pair" if len(overall.classes) > 2 and not overall.shared else ""
    kept = f"It keeps {size} of {width} dimensions{each}."
    return f"{kept} All of them give {unmasked:.1%}, {comparison}."


def basis_notes(overall: results.Overall, rule: Rule) -> list[str]:
    """Say what else bears on the accuracy. Vectors cannot tell a few kinds from a few scenes."""
    notes = []
    if overall.ungrouped_accuracy is not None:
        notes.append(
            f"The examples come in {overall.groups:,} groups of look-alikes. If new items will be "
            f"more of these same kinds, expect {overall.ungrouped_accuracy:.1%}. If they will be "
            f"new scenes or subjects, expect {overall.accuracy(rule):.1%}. Gates take the lower."
        )
    if overall.clustered:
        notes.append(
            f"All examples of {some(overall.clustered)} look alike, so the figures hold only for "
            "more of the same. If they are one scene, add others."
        )
    if overall.copies:
        notes.append(f"Copies count once, which leaves out {overall.copies:,}.")
    if overall.sampled:
        notes.append(f"The figures come from a seeded sample of {overall.evaluated:,}.")
    return notes


def actions(result: results.Score) -> list[str]:
    """List what a user could act on, the most pressing first."""
    conflicts = [" = ".join(names) for each in result.overall for names in each.conflicts]
    lines = []
    if conflicts:
        lines.append(
            f"In more than one class: {some(conflicts[:1], len(conflicts))}. If an item can have "
            "several labels, --tags '|' reads them as tags."
        )
    lines += shares_advice(result)
    for shortcut in (each.shortcuts[0] for each in result.overall if each.shortcuts):
        lines.append(f"{shortcut_question(shortcut)} clipsel explain looks further.")
    for each in result.overall:
        if each.suspects and each.has_skill:
            lines.append(
                f"{counted(each.suspect_count, 'label')} may be wrong: {mistake(each.suspects[0])}."
                " --suspects FILE.csv lists them for you to correct."
            )
    return lines + model_advice(result)


def shares_advice(result: results.Score) -> list[str]:
    """Suggest keeping the examples' shares, where they are uneven and enough to mean something."""
    is_many = all(sum(each.counts) >= _MANY_EXAMPLES for each in result.overall)
    is_uneven = any(each.by_class for each in result.overall)
    if result.mask.shares or not (is_many and is_uneven):
        return []
    return [
        "If new items will be as uneven as these, score with --shares examples: "
        "a rare class then gets far fewer false answers."
    ]


def model_advice(result: results.Score) -> list[str]:
    """Name a better model, where the default one leaves room."""
    model = result.mask.model
    modalities = list(result.mask.examples)
    worst = min(each.accuracy(result.rule) for each in result.overall)
    if result.layers:
        worst = result.layers.accuracy
    if not model or model.name != DEFAULT_MODEL or worst >= _GOOD_ENOUGH:
        return []
    if "image" in modalities:
        return ["--model accurate often halves the errors on photos (slower; a 1.5 GB download)."]
    return [TEXT_MODEL_ADVICE] if modalities == ["text"] else []


def test_summary(test: results.TestResult, expected: float) -> list[str]:
    lines = [f"Test split: {accuracy_summary(test)}"]
    if test.disagrees:
        lines.append(
            f"That disagrees with the {expected:.1%} on the examples: the test items differ from "
            "them. For items like the test's, trust the test."
        )
    if test.leaks:
        pairs = [" = ".join(names) for names in test.leaks]
        lines.append(
            f"{test.leak_count:,} test item(s) also stand among the examples, or share a group "
            f"with one: {some(pairs, test.leak_count)}"
        )
    return lines + evaluation_notes(test)


def accuracy_summary(found: results.Evaluation) -> str:
    low, high = found.interval
    return (
        f"The mask is right on {found.accuracy:.1%} with each class counting equally (95% interval "
        f"{low:.1%} to {high:.1%}), and on {found.plain_accuracy:.1%} of all {found.count:,} items."
    )


def evaluation_notes(found: results.Evaluation) -> list[str]:
    """Say which items got no class or were not counted, and how the baseline did."""
    lines = [f"Copies count once, which leaves out {found.copies:,}."] if found.copies else []
    if found.shares:
        lines.append(f"The answers allow for these shares: {listed_shares(found.shares)}.")
    shares = {UNDECIDED: found.undecided, UNRELATED: found.unrelated}
    parts = [f"{share:.1%} {name}" for name, share in shares.items() if share]
    if parts:
        lines.append(
            f"Items without a class count as wrong: {' and '.join(parts)}. Giving every item its "
            f"nearest class, as --force-choice does, scores {found.nearest_accuracy:.1%}."
        )
    if labels := found.unknown_labels:
        items = counted(sum(labels.values()), "item")
        lines.append(f"Not scored: {items} whose label the mask does not know: {some([*labels])}")
    if old := found.baseline:
        lines.append(
            f"Against the baseline, accuracy goes from {old.accuracy:.1%} to "
            f"{old.accuracy - old.drop:.1%}, and the classes' mean F1 from {old.f1:.1%} to "
            f"{old.f1 - old.f1_drop:.1%}."
        )
        if old.lost_classes:
            lines.append(f"Only the baseline knows {some(old.lost_classes)}.")
    return lines


def class_rows(classes: Sequence[results.ClassResult]) -> list[list[str]]:
    rows = [["class", "items", "found (recall)", "answers right (precision)"]]
    for each in classes:
        shares = [
            "" if share is None else f"{share:.1%}" for share in (each.recall, each.precision)
        ]
        rows.append([each.label, f"{each.count:,}", *shares])
    return rows


def mistake(found: results.Mistake) -> str:
    shown = found.item if found.text is None else f'{found.item} "{found.text[:_SHOWN_CHARACTERS]}"'
    return f"{shown} in {found.label} looks like {found.answer} ({chance(found.probability)})"


def confusion_rows(confused: Sequence[results.Confusion]) -> list[list[str]]:
    return [
        ["most confused", "items"],
        *([f"{c.label} as {c.answer}", f"{c.count:,}"] for c in confused),
    ]


def separation_rows(overall: results.Overall, width: int, size: str) -> list[list[str]]:
    """Give the table of cosines before and after the mask, with its header first."""
    figures = {f"all {width} dimensions": overall.before}
    if size != str(width):
        figures |= {f"{size} at random": overall.random, f"the mask's {size}": overall.after}
    rows = [["", "same class", "other class", "separation"]]
    for name, each in figures.items():
        cosines = each.within, each.between, each.separation
        rows.append([name, *(f"{cosine:z.3f}" for cosine in cosines)])
    return rows


def accuracy_rows(overall: results.Overall) -> list[list[str]]:
    figures: dict[str, results.CosineFigures | results.FittedFigures] = {
        "the mask's weights, as compare does": overall.fitted,
        "such weights on all dimensions": overall.fitted_all,
        "the nearest class mean on the mask": overall.after,
        "the nearest class mean on a random mask": overall.random,
        "the nearest class mean on all dimensions": overall.before,
    }
    rows = [[name, f"{each.accuracy:.1%}", f"{each.auc:.3f}"] for name, each in figures.items()]
    return [["answering by", "right", "AUC"], *rows]


def depth_rows(layers: results.LayerFigures) -> list[list[str]]:
    rows = [["from three quarters of the pictures", "right"]]
    for depth, accuracy in sorted(layers.by_depth.items()):
        rows.append([f"up to layer {depth}", f"{accuracy:.1%}"])
    return [*rows, ["the embedding", f"{layers.embedding_accuracy:.1%}"]]


def pair_rows(pairs: Sequence[results.PairResult]) -> list[list[str]]:
    rows = [[" vs ".join(p.classes), str(p.k), f"{p.fitted.accuracy:.1%}"] for p in pairs]
    return [["hardest pairs", "dimensions", "right"], *rows]


def tally(result: results.Comparison) -> str:
    counts = [f"{count:,} {name}" for name, count in Counter(result.tally).most_common() if count]
    return f"{sum(result.tally.values()):,} answered: {some(counts, most=_TALLIED_CLASSES)}."


def share_notes(result: results.Comparison) -> list[str]:
    """Say what the answers assume about how common the classes are, and what the batch shows."""
    notes = []
    if result.shares is not None:
        notes.append(f"The answers allow for these shares: {listed_shares(result.shares)}.")
    elif result.rare:
        notes.append(_rare_note(result))
    else:
        notes.append("The answers take the classes to be equally common; if not, give --shares.")
    if result.counts:
        notes.append(f"If the items are like the examples, they hold {_counts(result.counts)}.")
    if result.shifted:
        notes.append(
            "These items are unlike the examples, so their classes cannot be counted. "
            "Label some and run clipsel evaluate, or give --shares CLASS=X if you know them."
        )
    elif result.rare:
        notes.append("To answer at the estimated shares, give --shares auto.")
    if result.shares and result.tally.get(UNDECIDED) and UNDECIDED not in result.classes:
        commonest = max(result.shares, key=result.shares.__getitem__)
        notes.append(f"To settle the undecided, look at them, or add examples of {commonest}.")
    if result.depth:
        notes.append(f"Pictures were answered from the model's first {result.depth} layers.")
    if result.basis != "mask":
        notes.append(f"From {result.basis} alone, the probabilities are only a rough guide.")
    return notes


def _rare_note(result: results.Comparison) -> str:
    names = some([each.label for each in result.rare])
    if result.shifted:
        return f"Few answers name {names}, so the probabilities of those are lowered."
    right = [
        f"{each.likely_right:,} of the {counted(each.answers, 'answer')} for {each.label}"
        for each in result.rare
    ]
    subject = f"The class {names} looks" if len(result.rare) == 1 else f"The classes {names} look"
    return f"{subject} rare. If these items are like the examples, about {some(right)} are right."


def _counts(counts: Mapping[str, results.Estimate]) -> str:
    """List the classes' counts, the rarest first. Of many, list both ends."""
    ordered = sorted(counts, key=lambda name: counts[name].estimate)
    listed = [about(counts[name], name) for name in ordered]
    if len(listed) <= _TALLIED_CLASSES:
        return f"about {', '.join(listed)}"
    ends = _TALLIED_CLASSES // 2
    return f"from about {', '.join(listed[:ends])} up to {', '.join(listed[-ends:])}"


def listed_shares(shares: Mapping[str, float]) -> str:
    return some([f"{name} {share:.3g}" for name, share in shares.items()])


def by_class_caption(overall: results.Overall) -> str:
    if overall.shares:
        return (
            f"The mask keeps the shares {listed_shares(overall.shares)}. In such a batch, expect:"
        )
    return "The classes are uneven. In a batch with these shares, expect:"


def about(count: results.Estimate, what: str) -> str:
    low, high = count.interval
    return f"{count.estimate:,} {what} ({low:,} to {high:,})"


def chance(probability: float) -> str:
    """Give a probability in percent. No answer is certain, so none is rounded to 0 or 100."""
    if probability > 0.999:
        return ">99.9%"
    return "<0.1%" if probability < 0.001 else f"{probability:.1%}"


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def named(item: str, text: str | None) -> str:
    """Name an item, with the start of its text."""
    return item if text is None or text == item else f"{item}  {text[:_SHOWN_CHARACTERS]}"


def drift_verdict(result: results.Drift) -> str:
    chance = f"p = {result.p_value:.3g} against --alpha {result.alpha:g}"
    figures = f"{chance}; the size of the change is {result.effect:.3g}"
    if result.drift:
        how = f": {', '.join(result.changes)}" if result.changes else ""
        noun = NOUNS[result.modality]
        return f"Drift: the new {noun} differ from the reference{how} ({figures})."
    if result.p_value <= result.alpha:
        return f"No drift over --min-effect {result.min_effect:g} ({figures})."
    return f"No drift found ({chance})."


def drift_title(result: results.Drift) -> str:
    old, new = result.sources
    before, after = result.counts
    title = f"{old} ({before:,}) and then {new} ({after:,}), on {result.width} dimensions."
    if result.tested == result.counts:
        return title
    note = " Tested {:,} and {:,}: a seeded sample, in which copies and look-alikes count once."
    return title + note.format(*result.tested)


def omissions(skipped: Sequence[Skip], truncated: Sequence[str]) -> list[str]:
    """Give a line for each class and reason; or for each reason, where many classes have skips."""
    by_class = len({skip.label for skip in skipped}) <= _TALLIED_CLASSES
    groups = defaultdict(list)
    for skip in skipped:
        where = f" in {skip.label}" if skip.label and by_class else ""
        groups[where, skip.reason.partition(" (")[0]].append(skip.item)
    lines = [
        f"Skipped {len(names):,}{where}, {reason}: {some(names)}"
        for (where, reason), names in groups.items()
    ]
    if truncated:
        lines.append(f"Cut {len(truncated):,}, too long to see whole: {some(truncated)}")
    return lines


def some(names: Sequence[str], total: int | None = None, most: int = 3) -> str:
    """List the first few names, and say how many more there are."""
    shown = names[:most]
    more = (total or len(names)) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def shortcut_question(shortcut: results.Shortcut) -> str:
    """Put it as a question, since only the user knows whether the difference is real."""
    noun = "texts" if shortcut.kind == "length" else "pictures"
    return (
        f"The {noun} of {shortcut.label} tend to be {shortcut.trait}: that alone tells the class "
        f"apart in {shortcut.auc:.0%} of comparisons. Will new {noun} differ in the same way, "
        "or is this a shortcut?"
    )


def word_list(words: Sequence[results.Word]) -> str:
    """List words, such as: plaid 0.91, collar 0.84, buttons 0.55 (could be chance)."""
    doubt = " (could be chance)"
    listed = [f"{each.word} {each.auc:.2f}{'' if each.significant else doubt}" for each in words]
    return ", ".join(listed) or NO_WORDS
