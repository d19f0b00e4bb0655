"""Measures answers and cosines on rows that were held out."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from clipsel.fit.examples import Examples
from clipsel.fit.moments import sum_by_label
from clipsel.fit.ranking import all_pairs
from clipsel.predict.predictor import Predictor
from clipsel.predict.rules import Pairs
from clipsel.predict.shares import Shares
from clipsel.settings import Rule

_BLOCK_ROWS = 64  # their pairs with all rows stay in the CPU's cache


class HeldOut:
    """Sums up one rule's answers. A row that is answered in each repeat counts by its mean."""

    def __init__(self, examples: Examples, rule: Rule, shares: Shares | None = None) -> None:
        self._examples, self._rule, self._shares = examples, rule, shares
        count, classes = len(examples.rows), len(examples.classes)
        self._times = torch.zeros(count)
        self._by_row = torch.zeros(5, count)  # right; the four rows of log_probabilities
        self._by_pair = torch.zeros(3, classes, classes)  # right; log-loss; rightly ranked pairs
        self._ranked = torch.zeros(classes, classes)
        self._confusion = torch.zeros(classes, classes)
        self.said = torch.zeros(classes, classes + 1)  # at the shares; the last is undecided
        self.rival = torch.zeros(count, dtype=torch.long)  # the likeliest class but the row's own

    def add(self, predictor: Predictor, rows: Tensor) -> None:
        """Answer one fold's rows [n]."""
        labels, classes = self._examples.labels[rows], len(self._examples.classes)
        found = predictor.margins(self._examples.rows[rows].numpy(), labels.numpy(), self._rule)
        log_probabilities, margins = map(torch.from_numpy, found)  # both [n, C]
        answers = log_probabilities.argmax(-1)
        own = log_probabilities.gather(-1, labels[:, None])[:, 0]
        of_rivals = log_probabilities.scatter(-1, labels[:, None], -torch.inf)
        strongest, self.rival[rows] = of_rivals.max(-1)
        self._times[rows] += 1
        adjusted = torch.from_numpy(self._shares.adjusted(found[0]) if self._shares else found[0])
        at_shares = adjusted.gather(-1, torch.stack([labels, self.rival[rows]], -1)).T
        self._by_row[:, rows] += torch.stack(
            [(answers == labels).float(), own, strongest, *at_shares]
        )
        said = answers.where(adjusted.argmax(-1) == answers, classes) if self._shares else answers
        self.said.index_put_((labels, said), torch.ones(()), accumulate=True)
        self._confusion.index_put_((labels, answers), torch.ones(()), accumulate=True)

        self._by_pair[0].index_add_(0, labels, _step(margins))
        self._by_pair[1].index_add_(0, labels, torch.nn.functional.softplus(-margins))
        self._by_pair[2].index_add_(0, labels, _rightly_ranked(margins, labels).T)
        counts = labels.bincount(minlength=classes).float()
        self._ranked.addr_(counts, counts)

    @property
    def correct(self) -> Tensor:  # [N], in 0..1
        return (self._by_row[0] / self._times).double()

    @property
    def log_probabilities(self) -> Tensor:
        """The log-probabilities of each row's own class, and of its rival: [4, N].

        The first two take the classes to be even, and the others are at the shares.
        """
        return self._by_row[1:] / self._times

    def confusion(self) -> Tensor:
        """Count the rows by [true class, answer]."""
        table = (self._confusion / self._times[0]).round().long().fill_diagonal_(0)
        return table + torch.diag(self._examples.labels.bincount() - table.sum(-1))

    def overall(self) -> tuple[float, float, float]:
        """Give balanced accuracy, log-loss, and the mean AUC of all pairs (Hand and Till 2001)."""
        labels = self._examples.labels
        weights = 1 / (labels.bincount()[labels] * len(self._examples.classes)).double()
        aucs = (self._by_pair[2] / self._ranked).fill_diagonal_(torch.nan)
        loss = -self.log_probabilities[0].double()
        return (
            float(weights @ self.correct),
            float(weights @ loss),
            float(aucs.nanmean().nan_to_num(0.5)),
        )

    def by_pair(self) -> Tensor:
        """Give the same for every two classes on their own: [3, C, C]."""
        counts = self._examples.labels.bincount()[:, None] * self._times[0]
        means = self._by_pair[:2] / counts
        aucs = (self._by_pair[2] / self._ranked).nan_to_num(0.5)
        return torch.cat([(means + means.mT) / 2, aucs[None]])

    def hardest_pairs(self) -> Tensor:
        """List all pairs [P, 2], the least accurate first; of equals, by their log-loss."""
        pairs = all_pairs(len(self._examples.classes))
        accuracy, loss, _ = self.by_pair()[:, pairs[:, 0], pairs[:, 1]]
        by_loss = loss.argsort(descending=True, stable=True)
        return pairs[by_loss[accuracy[by_loss].argsort(stable=True)]]


def _rightly_ranked(margins: Tensor, labels: Tensor) -> Tensor:
    """Count the rows of each class that are ranked rightly against each row: [C, n].

    Two rows of different classes are, if their margins [n, C] sum to more than 0.
    """
    against_class = margins.T.contiguous()
    counts = torch.zeros_like(against_class)
    for block, own in zip(margins.split(_BLOCK_ROWS), labels.split(_BLOCK_ROWS), strict=True):
        sums = block.index_select(1, labels) + against_class[own]  # [block, n]
        counts.index_add_(0, own, _step(sums))
    return counts


def _step(margins: Tensor) -> Tensor:
    """Give 1 over zero, 0 under it, and a half for a tie."""
    return margins.sign().add_(1).div_(2)


def mean_cosines(rows: Tensor, labels: Tensor, keep: Tensor, classes: int) -> Tensor:
    """Give the mean cosine within each class, and between it and each rival: [2, C, C].

    `keep` [1 or P, D] is the 0/1 mask of all classes, or of each pair. NaN where rows are lacking.
    """
    counts = labels.bincount(minlength=classes)[:, None]
    if len(keep) == 1:
        units = normalize(rows * keep)
        sums = sum_by_label(units, labels, classes)  # [C, D]
        squares = sums.square().sum(-1, keepdim=True)
        # Each row's cosine to itself: 1, or 0 where the mask leaves nothing of it.
        selves = sum_by_label(units.square().sum(-1, keepdim=True), labels, classes)
        products = sums @ sums.T
    else:
        sums = rows.new_empty(classes, classes, rows.shape[1])
        selves = rows.new_empty(classes, classes)
        for label, own in enumerate(Pairs(classes).index):
            members, masks = rows[labels == label], keep[own]  # [n, D], [C, D]
            lengths = (members.square() @ masks.T).sqrt()  # [n, C]
            sums[label] = lengths.clamp_min(1e-12).reciprocal().T @ members * masks
            selves[label] = (lengths > 0).sum(0)
        squares, products = sums.square().sum(-1), (sums * sums.transpose(0, 1)).sum(-1)
    within = ((squares - selves) / (counts * (counts - 1))).where(counts > 1, torch.nan)
    return torch.stack([within.expand_as(products), products / (counts * counts.T)])
