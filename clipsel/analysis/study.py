"""From one modality's examples to its selections and its held-out figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from clipsel.analysis.evaluation import HeldOut, Validation
from clipsel.analysis.fitting import Labelled
from clipsel.analysis.folds import LEAST_EXAMPLES, Folds, find_copies, first_copies
from clipsel.analysis.moments import Moments
from clipsel.analysis.rules import Pairs, masked_cosines
from clipsel.analysis.selection import Problem, score_dimensions
from clipsel.analysis.tally import Tally
from clipsel.errors import InputError
from clipsel.items import Batch, Modality, Vectors
from clipsel.mask import Examples, Selection
from clipsel.results import Dimension, Figures, Overall, PairResult, Suspect
from clipsel.settings import Settings

_TOP_DIMENSIONS = 5
_MOST_SUSPECTS = 200
_SWEEP_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_SHOWN_ROWS = 60  # of each fold and class, for the cosine distributions


class TooFewExamples(InputError):
    """A class is too small to hold examples out."""


@dataclass(frozen=True)
class Study:
    modality: Modality
    classes: list[str]
    settings: Settings
    sample: Batch
    original: Tensor  # [N]: the sample row that each is a copy of
    data: Labelled
    validation: Validation
    scores: Tensor  # [P, D]

    @classmethod
    def of(
        cls, tally: Tally, classes: list[str], settings: Settings, words: Vectors | None
    ) -> Self:
        parts = [tally.sample(name) for name in classes]
        sample = Batch.join(parts)
        modality = sample.items[0].modality
        rows = torch.from_numpy(sample.vectors)
        labels = torch.repeat_interleave(torch.tensor([len(part.items) for part in parts]))
        original = find_copies(rows, labels)
        distinct = first_copies(original, labels)
        for name, count in zip(classes, labels[distinct].bincount().tolist(), strict=True):
            if count < LEAST_EXAMPLES:
                copies = " once copies count as one" if count < tally.counts[name] else ""
                raise TooFewExamples(
                    f"class '{name}' has {count} {modality} item(s){copies}, "
                    f"and at least {LEAST_EXAMPLES} are needed"
                )
        data = Labelled(
            rows=rows,
            labels=labels,
            distinct=distinct,
            folds=Folds.deal(labels, original, settings.seed),
            moments=tally.moments(classes),
            pairs=Pairs(len(classes)),
            words=None if words is None else torch.from_numpy(words),
        )
        validation = Validation.of(data, settings)
        by_class = data.by_class(torch.ones_like(distinct))
        scores = score_dimensions(settings.metric, data.moments, by_class, data.pairs)
        return cls(modality, classes, settings, sample, original, data, validation, scores)

    def examples(self) -> Examples:
        return Examples(
            counts=dict(zip(self.classes, self._counts(), strict=True)),
            means=dict(zip(self.classes, shortened(self.validation.rules.centres), strict=True)),
        )

    def selections(self) -> list[Selection]:
        rules, scores = self.validation.rules, shortened(self.scores)
        weights = shortened(rules.weights.gather(-1, rules.order) * rules.slope[:, None])
        biases = shortened(rules.bias * rules.slope)
        scales = shortened(self.validation.held_out["after"].slope())
        return [
            Selection(
                self.modality, names, kept, scores[p], weights[p][: len(kept)], biases[p], scales[p]
            )
            for p, (names, kept) in enumerate(
                zip(combinations(self.classes, 2), self.dimensions(), strict=True)
            )
        ]

    def results(self) -> tuple[Overall, list[PairResult]]:
        *by_pair, whole = _figures(self.validation.held_out)
        counts, moments = self._counts(), self.data.moments.classes
        members = combinations(range(len(self.classes)), 2)
        pairs = [
            PairResult(
                modality=self.modality,
                classes=[self.classes[a], self.classes[b]],
                counts=[counts[a], counts[b]],
                k=len(kept),
                dimensions=kept,
                top=describe(kept[:_TOP_DIMENSIONS], scores, moments[torch.tensor([a, b])]),
                **figures,
            )
            for (a, b), kept, scores, figures in zip(
                members, self.dimensions(), self.scores, by_pair, strict=True
            )
        ]
        used = self.validation.held_out["fitted" if self.settings.rule == "fitted" else "after"]
        overall = Overall(
            modality=self.modality,
            classes=self.classes,
            counts=counts,
            verdict=used.verdict(self.validation.held_out["before"]),
            folds=self.data.folds.count,
            evaluated=int(self.data.distinct.sum()),
            sampled=len(self.sample.items) < sum(counts),
            copies=int((~self.data.distinct).sum()),
            conflicts=self._conflicts(),
            confusion=used.confusion(),
            suspects=self._suspects(),
            **whole,
        )
        return overall, pairs

    def sweep(self, pair: int) -> dict[int, Figures]:
        """One pair's held-out figures at a range of mask sizes."""
        a, b = self.data.pairs.first[pair], self.data.pairs.second[pair]
        data, width = self.data.only(int(a), int(b)), self.data.rows.shape[-1]
        names, counts = [self.classes[a], self.classes[b]], data.labels.bincount().tolist()
        sweep = {}
        for k in (k for k in _SWEEP_SIZES if k <= width):
            validation = Validation.of(data, replace(self.settings, k=k, threshold=None))
            figures = _figures(validation.held_out)[0]
            sweep[k] = Figures(modality=self.modality, classes=names, counts=counts, **figures)
        return sweep

    def cosine_samples(self, pair: int) -> dict[str, dict[str, list[float]]]:
        """Cosines between held-out rows of one pair, before and after their fold's mask."""
        found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        members = self.data.pairs.first[pair], self.data.pairs.second[pair]
        for rules, held_out in self.validation.cosine_folds:
            rows, labels = self.data.rows[held_out], self.data.labels[held_out]
            a, b = (rows[labels == label][:_SHOWN_ROWS] for label in members)
            keep = rules.keep(rules.order)[pair, None]
            for name, mask in (("before", torch.ones_like(keep)), ("after", keep)):
                for side in (a, b):
                    above = tuple(torch.triu_indices(len(side), len(side), 1))
                    found[name]["within"] += masked_cosines(side, side, mask)[above].tolist()
                found[name]["between"] += masked_cosines(a, b, mask).flatten().tolist()
        return found

    def _counts(self) -> list[int]:
        return list(self.data.moments.classes.count[:, 0].long().tolist())

    def dimensions(self) -> list[list[int]]:
        sizes = self.validation.rules.k.tolist()
        return [
            order[:k] for order, k in zip(self.validation.rules.order.tolist(), sizes, strict=True)
        ]

    def _conflicts(self) -> list[list[str]]:
        groups = defaultdict(list)
        for row in self.data.distinct.nonzero()[:, 0].tolist():
            groups[int(self.original[row])].append(self.sample.items[row].name)
        return sorted(names for names in groups.values() if len(names) > 1)

    def _suspects(self) -> list[Suspect]:
        fitted = self.validation.held_out["fitted"]
        wrong = (fitted.answers != fitted.labels).nonzero()[:, 0]
        confidence = fitted.probabilities[wrong, fitted.answers[wrong]]
        suspects = []
        for place in confidence.argsort(descending=True, stable=True)[:_MOST_SUSPECTS]:
            item = self.sample.items[int(fitted.rows[wrong[place]])]
            answer = self.classes[fitted.answers[wrong[place]]]
            suspects.append(Suspect(item.name, item.label, answer, shortened(confidence[place])))
        return suspects


def guide_weights(tally: Tally, classes: list[str], words: Vectors) -> Vectors:
    """For classes too small to study: each pair's direction [P, D] on all dimensions."""
    problem = Problem.of(tally.moments(classes), Pairs(len(classes)), torch.from_numpy(words))
    return (problem.guides / problem.unit).numpy()


def describe(dimensions: Sequence[int], scores: Tensor, sides: Moments) -> list[Dimension]:
    """The chosen dimensions of scores [D] and of two sides' moments [2, D]."""
    table = shortened(torch.cat([scores[None], sides.mean, sides.spread]).T[list(dimensions)])
    return [
        Dimension(dimension, score, (mean1, mean2), (spread1, spread2))
        for dimension, (score, mean1, mean2, spread1, spread2) in zip(
            dimensions, table, strict=True
        )
    ]


def shortened(values: Tensor) -> Any:
    """Plain numbers with float32's digits, which halves the size of a JSON file."""
    return values.float().numpy().astype(str).astype(np.float64).tolist()


def _figures(held_out: dict[str, HeldOut]) -> list[dict[str, Any]]:
    """The figures of each pair, then of all classes together, as fields of `Figures`."""
    columns: list[list[Any]] = [
        each.fitted_figures() if name == "fitted" else each.cosine_figures()
        for name, each in held_out.items()
    ]
    return [dict(zip(held_out, row, strict=True)) for row in zip(*columns, strict=True)]
