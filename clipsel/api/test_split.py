"""Judging a new mask on the test split, and finding the items that stand on both sides."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from clipsel.api.batches import read_batches
from clipsel.api.masks import answerable, predictors_of
from clipsel.api.space import Space
from clipsel.fit.summary import Sample
from clipsel.items import Batch
from clipsel.mask import Mask
from clipsel.predict.scorecard import Scorecard
from clipsel.results.evaluation import Evaluation
from clipsel.results.score import Overall, TestResult
from clipsel.settings import Rule
from clipsel.sources.dataset import Dataset

_MOST_SEARCHED_ROWS = 50_000  # each is set against every example
_MOST_LISTED_LEAKS = 200
_BLOCK_ROWS = 1024


def judge_on_test(
    dataset: Dataset, mask: Mask, samples: Sequence[Sample], overall: list[Overall], space: Space
) -> TestResult:
    rule, leaks, searched = space.settings.rule, [], 0
    card = Scorecard(mask.classes, predictors_of(mask), rule)
    for batch in read_batches(answerable(dataset, mask.examples), space, space.log):
        card.add(batch)
        if searched < _MOST_SEARCHED_ROWS:
            leaks += [leak for sample in samples for leak in _leaks(batch, sample)]
            searched += len(batch.items)
    found = card.evaluation()
    return TestResult(
        **asdict(found),
        disagrees=all(_disagree(found, each, rule) for each in overall),
        leaks=leaks[:_MOST_LISTED_LEAKS],
        leak_count=len(leaks),
    )


def _leaks(batch: Batch, sample: Sample) -> Iterator[tuple[str, str]]:
    by_group = {item.group: item for item in sample.items if item.group is not None}
    examples = sample.examples
    for start in range(0, len(batch.items), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        cosines = batch.vectors[block] @ examples.rows.numpy().T
        copies = 2 - 2 * cosines.max(1) < examples.copy_reach
        for item, is_copy, nearest in zip(
            batch.items[block], copies, cosines.argmax(1), strict=True
        ):
            if twin := sample.items[nearest] if is_copy else by_group.get(item.group or ""):
                yield item.name, twin.name


def _disagree(test: Evaluation, overall: Overall, rule: Rule) -> bool:
    """Over the classes that the test has. Each interval counts by its half that faces the other."""
    recalls = [each.recall for each in test.classes]
    expected, facing = overall.accuracy(rule), overall.fitted.accuracy
    if None in recalls and overall.confusion:
        rows = [(c, row) for c, row in enumerate(overall.confusion) if recalls[c] is not None]
        expected = sum(row[c] / sum(row) for c, row in rows) / len(rows)
    is_lower = test.accuracy < expected
    test_noise = test.interval[is_lower] - test.accuracy
    # The examples' interval also covers a new sample, which is half of its variance.
    own_noise = (overall.fitted.interval[not is_lower] - facing) / math.sqrt(2)
    return abs(test.accuracy - expected) > math.hypot(test_noise, own_noise)
