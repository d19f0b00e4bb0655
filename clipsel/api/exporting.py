"""clipsel embed and clipsel apply."""

from collections.abc import Iterator, Sequence
from typing import Unpack

import numpy as np

from clipsel.api.judges import answering_modality
from clipsel.api.masks import GivenMask, mask_file, use_mask
from clipsel.embedding.cache import digest_of
from clipsel.embedding.embedder import Embedder
from clipsel.embedding.sources import (
    Given,
    Source,
    input_files,
    open_sources,
    with_subfolder_labels,
)
from clipsel.embedding.stored import as_batch, as_columns, check_vector_output, write_vectors
from clipsel.embedding.tables import ITEMS, MODALITIES, VECTORS, Columns
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs, printable_path
from clipsel.items import Batch, ModelId, Progress, Skip, unit_rows
from clipsel.mask import Mask, Selection
from clipsel.results import Export
from clipsel.settings import Options, Settings, resolve_settings


def embed(
    *sources: Given,
    output: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Export:
    """Embed the sources. The vectors are streamed to `output`, or else returned."""
    settings = resolve_settings(options)
    opened = open_sources(sources, settings)
    opened = [with_subfolder_labels(opened[0])] if len(opened) == 1 else opened
    _check_output(output, opened, options.get("config"))
    embedder = Embedder(settings, progress)
    embedder.plan(opened)
    chunks = map(as_columns, embedder.batches(opened))
    return _export(chunks, output, embedder.model, embedder.width or 0, embedder, settings)


def apply(
    mask: GivenMask,
    *vectors: Given,
    output: StrPath | None = None,
    pair: Sequence[str] | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Export:
    """Cut stored vectors down to one selection of the mask, at unit length, best dimension first.

    Where the mask has several selections, `pair` and `modality` say which.
    """
    settings = resolve_settings(options)
    opened = open_sources(vectors, settings)
    for source in opened:
        if not source.stored:
            raise InputError(f"{source.path} holds no stored vectors: make some with clipsel embed")
    _check_output(output, opened, options.get("config"), mask_file(mask))
    embedder = Embedder(settings, progress)
    mask = use_mask(mask, embedder)
    selection = _selection(mask, pair, settings)
    embedder.plan(opened)
    # Cut vectors get an identity of their own, so that no mask takes them for whole ones.
    base, kept = mask.model or ModelId("bare vectors", ""), selection.dimensions
    model = ModelId(f"{base.name}, masked", digest_of(f"{base.fingerprint}{kept}".encode()).hex())
    chunks = (
        _cut(own, kept)
        for source in opened
        for own in _of_modality(source, selection.modality, embedder, settings)
    )
    return _export(chunks, output, model, len(kept), embedder, settings)


def _check_output(output: StrPath | None, sources: list[Source], *others: StrPath | None) -> None:
    if output is not None:
        check_outputs([output], [*others, *input_files(sources)])
        check_vector_output(output)


def _selection(mask: Mask, pair: Sequence[str] | None, settings: Settings) -> Selection:
    modality = answering_modality(settings.modality or "vector", mask.examples)
    if modality is None:
        raise InputError(
            f"name one of the mask's modalities with --modality: {', '.join(mask.examples)}"
        )
    found = [s for s in mask.selections_for(modality) if not pair or set(pair) == set(s.classes)]
    if len(found) != 1:
        raise InputError(
            f"name two of the mask's classes with --pair A B: {', '.join(mask.classes)}"
        )
    return found[0]


def _of_modality(
    source: Source, modality: str, embedder: Embedder, settings: Settings
) -> Iterator[Columns]:
    """Rows of another modality are dropped only if the caller named the one to keep."""
    dropped = 0
    for chunk in embedder.stored_columns(source):
        own = np.isin(chunk[MODALITIES], [modality, "vector"])
        if not own.all() and not settings.modality:
            raise InputError(
                f"{chunk[ITEMS][~own][0]} is {chunk[MODALITIES][~own][0]}, and the mask is for "
                f"{modality}: score such examples, or leave those rows out with --modality"
            )
        dropped += int((~own).sum())
        if own.any():
            yield chunk if own.all() else {role: values[own] for role, values in chunk.items()}
    if dropped:
        embedder.skip([Skip(source.stored[0].name, f"{dropped:,} rows that are not {modality}")])


def _cut(chunk: Columns, dimensions: list[int]) -> Columns:
    vectors = unit_rows(chunk[VECTORS].take(dimensions, axis=1))
    if (empty := np.isnan(vectors[:, 0])).any():
        raise InputError(f"{chunk[ITEMS][empty][0]} is zero in every kept dimension: drop it")
    return chunk | {VECTORS: vectors}


def _export(
    chunks: Iterator[Columns],
    output: StrPath | None,
    model: ModelId | None,
    width: int,
    embedder: Embedder,
    settings: Settings,
) -> Export:
    def or_refuse() -> Iterator[Columns]:
        if (first := next(chunks, None)) is None:
            why = "".join(f". {skip.item}: {skip.reason}" for skip in embedder.skipped[:1])
            raise InputError(f"found no pictures, texts or vectors to use{why}")
        yield first
        yield from chunks

    if output is None:
        batch = Batch.join(list(map(as_batch, or_refuse())))
        return Export(
            None, len(batch.items), width, model, embedder.skipped, embedder.truncated, batch
        )
    count = write_vectors(output, or_refuse(), model, settings)
    return Export(
        printable_path(output), count, width, model, embedder.skipped, embedder.truncated, None
    )
