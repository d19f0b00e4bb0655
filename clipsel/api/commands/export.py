"""clipsel embed and clipsel apply, which write or return vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Unpack

import numpy as np

from clipsel.api.masks import GivenMask, load_mask, mask_file
from clipsel.api.space import EmbeddingSpace
from clipsel.encoders.encoder import digest_of
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs, printable_path
from clipsel.items import Batch, ModelId, Skip, unit_rows
from clipsel.log import Progress
from clipsel.mask import Mask
from clipsel.predict.answers import answering_modality
from clipsel.results import Export
from clipsel.selection import Selection
from clipsel.settings import ApplyOptions, EmbedOptions, Settings, lists_options, resolve_settings
from clipsel.sources.chunks import Chunk
from clipsel.sources.dataset import Dataset, Given, open_items
from clipsel.sources.exporting import write_vectors
from clipsel.sources.folders import VECTOR_SUFFIXES


@lists_options
def embed(
    *sources: Given,
    output: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[EmbedOptions],
) -> Export:
    """Embed the sources as unit vectors, with their names and labels.

    Args:
        sources: Pictures, folders, tables, files of lines, vector files or [N, D] arrays.
        output: A .npz, .npy or .parquet file to stream the vectors to.
        progress: Takes (stage, done, total).

    Returns:
        An Export. Without `output`, its `batch` has the `items` and their `vectors`.
    """
    settings = resolve_settings(options, EmbedOptions)
    opened = open_items(sources, settings)
    _check_output(output, opened, settings.config)
    space = EmbeddingSpace.of([opened], settings, progress, embeds=not opened.origins)
    chunks = map(Chunk.of, space.read(opened))
    return _export(chunks, output, space, space.model)


@lists_options
def apply(
    mask: GivenMask,
    *vectors: Given,
    output: StrPath | None = None,
    pair: Sequence[str] | None = None,
    progress: Progress | None = None,
    **options: Unpack[ApplyOptions],
) -> Export:
    """Cut stored vectors down to one selection of the mask, at unit length, best dimension first.

    Args:
        mask: A Mask or its file.
        vectors: Vector files, folders of them, or [N, D] arrays.
        output: A .npz, .npy or .parquet file to stream the cut vectors to.
        pair: Two of the classes, where the mask has a selection for each pair.
        progress: Takes (stage, done, total).

    Returns:
        An Export. Without `output`, its `batch` has the `items` and their `vectors`.
    """
    settings = resolve_settings(options, ApplyOptions)
    opened = open_items(vectors, settings)
    if opened.needs_encoder or not opened.origins:
        raise InputError(f"{opened.name} holds no stored vectors: make some with clipsel embed")
    _check_output(output, opened, settings.config, mask_file(mask))
    mask = load_mask(mask)
    selection = _selection(mask, pair, settings)
    space = EmbeddingSpace.of([opened], settings, progress, mask)
    chunks = _of_modality(opened, selection.modality, space)
    cut = (_cut(chunk, selection.dimensions) for chunk in chunks)
    return _export(cut, output, space, _masked_model(mask, selection))


def _masked_model(mask: Mask, selection: Selection) -> ModelId:
    """Give cut vectors an identity of their own, so that no mask takes them for whole ones."""
    whole = mask.model or ModelId("bare vectors", "")
    fingerprint = digest_of(f"{whole.fingerprint}{selection.dimensions}".encode())
    return ModelId(f"{whole.name}, masked", fingerprint.hex())


def _selection(mask: Mask, pair: Sequence[str] | None, settings: Settings) -> Selection:
    wanted = settings.modality or "vector"
    if list(mask.examples) == ["vector"]:
        wanted = "vector"
    modality = answering_modality(wanted, mask.examples)
    if modality is None:
        raise InputError(
            f"name one of the mask's modalities with --modality: {', '.join(mask.examples)}"
        )
    found = [each for each in mask.selections_for(modality) if set(pair or ()) <= set(each.classes)]
    if len(found) != 1:
        raise InputError(
            f"name two of the mask's classes with --pair A B: {', '.join(mask.classes)}"
        )
    return found[0]


def _of_modality(source: Dataset, modality: str, space: EmbeddingSpace) -> Iterator[Chunk]:
    """Rows of another modality are dropped only if the caller named the one to keep."""
    named = space.settings.modality
    if modality == "vector" and named:  # such a mask does not know what its examples were
        modality = named
    dropped = 0
    for chunk in source.chunks(1, space.log):
        assert isinstance(chunk, Chunk)
        fits = np.isin(chunk.modalities, [modality, "vector"])
        if not fits.all() and not named:
            raise _other_modality(chunk.where(~fits), modality)
        dropped += int((~fits).sum())
        if fits.any():
            yield chunk.where(fits)
    if dropped:
        space.log.skip([Skip(source.name, f"{dropped:,} rows that are not {modality}")])


def _other_modality(others: Chunk, modality: str) -> InputError:
    found = others.modalities[0]
    if modality == "vector":
        way_out = f"if its examples were {found} too, say so with --modality {found}"
    else:
        way_out = f"score such examples, or leave those rows out with --modality {modality}"
    return InputError(f"{others.names[0]} is {found}, and the mask is for {modality}: {way_out}")


def _cut(chunk: Chunk, dimensions: list[int]) -> Chunk:
    vectors = unit_rows(chunk.stored_vectors.take(dimensions, axis=1))
    is_zero = np.isnan(vectors[:, 0])
    if is_zero.any():
        raise InputError(f"{chunk.names[is_zero][0]} is zero in every kept dimension: drop it")
    return replace(chunk, vectors=vectors)


def _check_output(output: StrPath | None, sources: Dataset, *others: StrPath | None) -> None:
    check_outputs({"vector file": output}, chain(others, sources.files()))
    if output is not None and not str(output).lower().endswith(VECTOR_SUFFIXES):
        raise InputError(f"output {output} must end in .npz, .npy or .parquet")


def _export(
    chunks: Iterator[Chunk], output: StrPath | None, space: EmbeddingSpace, model: ModelId | None
) -> Export:
    log = space.log
    count = 0
    width = 0

    def counted() -> Iterator[Chunk]:
        nonlocal count, width
        for chunk in chunks:
            count += len(chunk)
            width = chunk.stored_vectors.shape[1]
            yield chunk
        if not count:
            why = f". {log.skipped[0]}" if log.skipped else ""
            raise InputError(f"found no pictures, texts or vectors to use{why}")

    if output is None:
        batch = Batch.join([chunk.batch() for chunk in counted()])
        return Export(None, count, width, model, log.skipped, log.truncated, batch)
    write_vectors(output, counted(), model, space.settings)
    return Export(printable_path(output), count, width, model, log.skipped, log.truncated, None)
