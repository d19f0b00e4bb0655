"""One modality's mask and cross-validation, in the words of its classes and items."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from clipsel.fit.examples import Examples
from clipsel.fit.figures import describe, overall_figures, pair_figures, verdict
from clipsel.fit.ranking import all_pairs, pair_scores
from clipsel.fit.selector import Choice
from clipsel.fit.validation import Validation
from clipsel.items import Batch, Item
from clipsel.predict.confusions import commonest_confusions, shown_table
from clipsel.results.explanation import Shortcut
from clipsel.results.figures import Mistake
from clipsel.results.score import Overall, PairResult, Shorter
from clipsel.settings import Metric, Rule

_TOP_DIMENSIONS = 5
_MOST_LISTED_SUSPECTS = 200
_MOST_SHARED_PAIRS = 15


@dataclass(frozen=True)
class Sample:
    """Examples, with the item of each row."""

    examples: Examples
    items: Sequence[Item]
    counts: list[int]  # of each class, with the copies and the rows that were not sampled
    copies: list[int]

    @property
    def batch(self) -> Batch:
        return Batch(self.items, self.examples.rows.numpy())


def summarise(
    sample: Sample, choice: Choice, validation: Validation, rule: Rule, shortcuts: list[Shortcut]
) -> Overall:
    examples, suspects = sample.examples, find_suspects(sample, validation)
    confusion = validation.held_out["fitted" if rule == "fitted" else "after"].confusion().numpy()
    return Overall(
        modality=examples.modality,
        classes=list(examples.classes),
        counts=sample.counts,
        verdict=verdict(examples, validation, rule),
        fitted_rule=choice.selections[0].rule,
        shared=len(choice.selections[0].classes) > 2,
        shorter=choice.shorter and Shorter(choice.shorter[0], round(choice.shorter[1], 4)),
        folds=validation.folds,
        repeats=validation.repeats,
        evaluated=len(examples.rows),
        groups=int(examples.groups.max()) + 1,
        sampled=examples.stream_moments is not None,
        copies=sum(sample.copies),
        clustered=[name for name in examples.clustered if name in examples.classes],
        conflicts=_conflicts(sample),
        confusion=shown_table(confusion),
        confused=commonest_confusions(confusion, examples.classes),
        suspects=suspects[:_MOST_LISTED_SUSPECTS],
        suspect_count=len(suspects),
        shortcuts=shortcuts,
        **overall_figures(examples, validation),
    )


def pair_results(
    sample: Sample, choice: Choice, validation: Validation, metric: Metric
) -> list[PairResult]:
    """Of every pair that has a selection; under a shared one, of the most confused."""
    examples, selections = sample.examples, choice.selections
    pairs = all_pairs(len(examples.classes))
    if len(selections) < len(pairs):
        pairs = validation.held_out["fitted"].hardest_pairs()[:_MOST_SHARED_PAIRS]
        selections = [selections[0]] * len(pairs)
    scores = pair_scores(metric, examples.moments, examples.rows, examples.labels, pairs)
    columns = pairs, selections, scores, pair_figures(examples, validation, pairs)
    return [
        PairResult(
            modality=examples.modality,
            classes=[examples.classes[label] for label in pair],
            counts=[sample.counts[label] for label in pair],
            k=len(selection.dimensions),
            dimensions=selection.dimensions,
            top=describe(
                selection.dimensions[:_TOP_DIMENSIONS], own, examples.moments.classes[pair]
            ),
            **figures,
        )
        for pair, selection, own, figures in zip(*columns, strict=True)
    ]


def find_suspects(sample: Sample, validation: Validation) -> list[Mistake]:
    """The examples whose held-out answer contradicts their label, the likeliest mistakes first."""
    held_out, classes = validation.held_out["fitted_all"], sample.examples.classes
    own, rival = held_out.log_probabilities
    rows = (rival - own).argsort(descending=True, stable=True)[: int((rival > own).sum())]
    # Among many classes, a sure rival means more than a tiny probability of the row's own class.
    rows = rows[(rival.exp() - own.exp())[rows].argsort(descending=True, stable=True)]
    found = rows.tolist(), held_out.rival[rows].tolist(), rival[rows].exp().tolist()
    suspects = []
    for row, answer, probability in zip(*found, strict=True):
        item = sample.items[row]
        suspects.append(
            Mistake(item.name, item.label, classes[answer], round(probability, 6), item.text)
        )
    return suspects


def _conflicts(sample: Sample) -> list[list[str]]:
    numbers, names = sample.examples.items, defaultdict(list)
    for row in torch.nonzero(numbers.bincount()[numbers] > 1)[:, 0].tolist():
        names[int(numbers[row])].append(sample.items[row].name)
    return sorted(names.values())
