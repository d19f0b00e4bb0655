"""What the commands that work on a pile share: their checks, reading it, and the page."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from itertools import chain
from typing import IO, cast

import numpy as np

from clipsel.api.space import EmbeddingSpace
from clipsel.errors import InputError, temporary_space
from clipsel.files import StrPath, check_outputs
from clipsel.finding.pile import Pile
from clipsel.finding.review import Subject
from clipsel.items import Batch, Item, Modality, Skip
from clipsel.render.wording import NOUNS, TEXT_MODEL_ADVICE
from clipsel.settings import DEFAULT_MODEL
from clipsel.sources.dataset import Dataset

_MOST_QUESTIONS = 500  # at once: choosing them takes the cube of their number
_SHOWN_EXAMPLES = 6  # one row on a phone

_notes = logging.getLogger(__name__)


Reviewer = Callable[[Subject], AbstractContextManager[list[str]]]


def check_asking(answers: StrPath | None, ask: int, review: object, port: int | None) -> None:
    if answers is None and (ask or review):
        raise InputError("--ask and --review need a file to fill: add --answers answers.csv")
    if not 0 <= ask <= _MOST_QUESTIONS:
        raise InputError(f"--ask must be 0 to {_MOST_QUESTIONS:,}")
    if port is not None and not review:
        raise InputError("--port is for the page: add --review")
    if port is not None and not 1 <= port < 2**16:
        raise InputError("--port must be 1 to 65535, such as 8765")


def check_files(
    datasets: Sequence[Dataset],
    *,
    answers: StrPath | None,
    adds_answers: bool,
    output: StrPath | None,
    report: StrPath | None,
    copies: bool,
) -> None:
    """Refuse outputs that cannot be written. The first data set is the pile."""
    pile = datasets[0]
    inputs = chain([pile.settings.config], *(each.files() for each in datasets))
    if adds_answers:
        check_outputs({"mask": output, "report": report, "labels": answers}, inputs)
    else:
        check_outputs({"mask": output, "report": report}, chain([answers], inputs))
    tables = [part.table for part in pile.used_parts]
    if copies and tables and not any("paths" in table.roles for table in tables):
        raise InputError(f"--copy-to copies files, and {pile.name} holds none: use --csv")


@contextmanager
def reviewing(review: bool | Callable[[str], None], port: int | None) -> Iterator[Reviewer]:
    """Give what shows a subject until Finish, or without a review what goes on at once."""
    if not review:
        yield lambda _: nullcontext([])
        return
    from clipsel.finding.server import Page  # it imports flask

    with closing(Page(port, review)) as page:
        yield page.finished


class PileReader:
    """Reads items of one modality: --modality, or else the commonest in the first source read."""

    def __init__(self, space: EmbeddingSpace) -> None:
        self._space = space
        self.modality: Modality | None = space.settings.modality  # None for bare vectors
        self.examples: list[Item] = []  # the first few

    def read(
        self, dataset: Dataset, examples: Dataset | None, spool: IO[bytes]
    ) -> tuple[list[Item], Pile]:
        """Return the pile's items, and their vectors, which are written to `spool`."""
        example_rows = []
        for batch in self._batches(examples, "--examples") if examples else ():
            example_rows.append(batch.vectors)
            self.examples += batch.items[: _SHOWN_EXAMPLES - len(self.examples)]
        items: list[Item] = []
        for batch in self._batches(dataset, "the pile"):
            items += batch.items
            with temporary_space():
                spool.write(np.ascontiguousarray(batch.vectors).data)
                spool.flush()
        model = self._space.model
        if self.modality == "text" and model and model.name == DEFAULT_MODEL:
            _notes.warning(TEXT_MODEL_ADVICE)
        self._space.log.begin("Ranking")
        no_rows = np.zeros((0, self._space.width), np.float32)
        return items, Pile(spool, len(items), np.concatenate([no_rows, *example_rows]))

    def _batches(self, dataset: Dataset, what: str) -> Iterator[Batch]:
        log = self._space.log
        listed = dataset.listed_counts() or {}
        is_empty = True
        for batch in self._space.read(dataset):
            for kind, part in batch.split_by("modality"):
                if self.modality is None and kind != "vector":
                    commonest = max(listed, key=lambda each: listed[each].total(), default=kind)
                    self.modality = cast(Modality, commonest)
                if kind in (self.modality, "vector"):
                    is_empty = False
                    yield part
                else:
                    reason = f"this run is among {NOUNS[str(self.modality)]} (see --modality)"
                    log.skip([Skip(item.name, reason) for item in part.items])
        if is_empty:
            why = f". {log.skipped[-1]}" if log.skipped else ""
            raise InputError(f"nothing usable is in {what}{why}")
