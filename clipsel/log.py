"""What one run read, skipped and cut, and how far it has come."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from clipsel.errors import InputError
from clipsel.items import Skip

Progress = Callable[[str, int, int | None], None]  # (stage, done, total if known)


class Reading(Struct, frozen=True):
    """What became of the items of labelled sources. The three counts add up to all of them."""

    fitted: int
    tested: int
    left_out: int
    fitted_splits: list[str]
    tested_splits: list[str]
    left_out_splits: list[str]
    columns: list[str]  # of tables: those that were used

    def __str__(self) -> str:
        uses = [
            _with_splits(f"{self.tested:,} tested on", self.tested_splits),
            _with_splits(f"{self.left_out:,} left out", self.left_out_splits),
        ]
        if self.fitted:
            uses.insert(0, _with_splits(f"{self.fitted:,} fitted on", self.fitted_splits))
        columns = f" Columns: {', '.join(self.columns)}." if self.columns else ""
        total = self.fitted + self.tested + self.left_out
        return f"Read {total:,} items: {', '.join(uses)}.{columns}"


def _with_splits(use: str, splits: Sequence[str]) -> str:
    return f"{use} ({', '.join(splits)})" if splits else use


class RunLog:
    """Collects what a run skips and cuts, and passes on its progress."""

    def __init__(self, progress: Progress | None = None, *, strict: bool = False) -> None:
        self.skipped: list[Skip] = []
        self.truncated: list[str] = []  # items of which a part was past the bound
        self._progress: Progress = progress or (lambda *_: None)
        self.on_skip: Callable[[Skip], None] | None = None  # takes those that are not harmless
        self._strict = strict
        self._done = 0
        self._total = 0

    def skip(self, skips: Sequence[Skip]) -> None:
        if skips and self._strict:
            raise InputError(f"--strict: {skips[0].item} would be skipped: {skips[0].reason}")
        self.skipped += skips
        for skip in skips:
            if self.on_skip and not skip.harmless:
                self.on_skip(skip)

    def begin(self, stage: str) -> None:
        """Start a stage of unknown length."""
        self._progress(stage, 0, None)

    def expect(self, count: int) -> None:
        """This many more items are to come."""
        self._total += count

    def advance(self, stage: str, count: int) -> None:
        self._done += count
        is_total_known = self._total >= self._done
        self._progress(stage, self._done, self._total if is_total_known else None)
