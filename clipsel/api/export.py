"""Writing or returning the vectors that embed and apply make."""

from collections.abc import Iterator
from itertools import chain

from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs, printable_path
from clipsel.items import Batch, ModelId
from clipsel.log import Log
from clipsel.results.export import Export
from clipsel.settings import Settings
from clipsel.sources.columns import Columns
from clipsel.sources.dataset import Dataset
from clipsel.sources.stored import as_batch, check_vector_output, write_vectors


def check_output(output: StrPath | None, sources: Dataset, *others: StrPath | None) -> None:
    if output is not None:
        check_outputs([output], chain(others, sources.files()))
        check_vector_output(output)


def export(
    chunks: Iterator[Columns],
    output: StrPath | None,
    model: ModelId | None,
    width: int,
    log: Log,
    settings: Settings,
) -> Export:
    def or_refuse() -> Iterator[Columns]:
        if (first := next(chunks, None)) is None:
            why = "".join(f". {skip.item}: {skip.reason}" for skip in log.skipped[:1])
            raise InputError(f"found no pictures, texts or vectors to use{why}")
        yield first
        yield from chunks

    if output is None:
        batch = Batch.join(list(map(as_batch, or_refuse())))
        return Export(None, len(batch.items), width, model, log.skipped, log.truncated, batch)
    count = write_vectors(output, or_refuse(), model, settings)
    return Export(printable_path(output), count, width, model, log.skipped, log.truncated, None)
