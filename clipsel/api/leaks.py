"""Finds the items of a test that also stand among the examples."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from clipsel.items import Batch, content_keys, split

if TYPE_CHECKING:
    from clipsel.fit.examples import Examples

_MOST_SEARCHED_ROWS = 50_000  # of the test, for near-copies: each is set against every example
_BLOCK_ROWS = 1024  # their cosines to the largest sample of examples take under 100 MB
_ROUNDING_DISTANCE = 1e-5  # squared, between one item's vectors from two runs


class Leaks:
    """Each test item that repeats an example or shares its group, with that example's name."""

    def __init__(self, modalities: Sequence["Examples"], seed: int) -> None:
        self._modalities = modalities
        self._seed = seed
        self.pairs: list[tuple[str, str]] = []

    def watching(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Pass the test's batches on, and search each on the way."""
        rows = 0
        for batch in batches:
            for examples in self._modalities:
                self._search(batch, examples, near=rows < _MOST_SEARCHED_ROWS)
            rows += len(batch.items)
            yield batch

    def _search(self, batch: Batch, examples: "Examples", *, near: bool) -> None:
        twins = {row: examples.named_groups.get(item.group) for row, item in enumerate(batch.items)}
        if near:
            twins.update(_near_copies(batch, examples))
        repeated = examples.seen.holds(content_keys(batch.vectors, self._seed))
        for item, twin, is_repeated in zip(batch.items, twins.values(), repeated, strict=True):
            if twin or is_repeated:
                self.pairs.append((item.name, twin or "an example outside the sample"))


def _near_copies(batch: Batch, examples: "Examples") -> Iterator[tuple[int, str]]:
    """Yield the rows that nearly are an example, with its name."""
    for rows in split(range(len(batch.items)), _BLOCK_ROWS):
        block = batch.vectors[rows] @ examples.rows.numpy().T
        for row, cosines in zip(rows, block, strict=True):
            nearest = examples.items[cosines.argmax()]
            squared_distance = 2 - 2 * cosines.max()
            is_same_class = nearest.label == batch.items[row].label
            if squared_distance < (examples.copy_reach if is_same_class else _ROUNDING_DISTANCE):
                yield row, nearest.name
