"""clipsel embed and clipsel apply, which write or return vectors."""

from collections.abc import Iterator, Sequence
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
from clipsel.sources.dataset import Dataset, Given, open_items
from clipsel.sources.folders import VECTOR_SUFFIXES
from clipsel.sources.records import ITEM_FIELDS, as_items
from clipsel.sources.tables import Columns, column, take
from clipsel.sources.vector_files import EXPORTED, write_vectors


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
    chunks = map(_as_columns, space.read(opened))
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
    # Cut vectors get an identity of their own, so that no mask takes them for whole ones.
    base, kept = mask.model or ModelId("bare vectors", ""), selection.dimensions
    model = ModelId(f"{base.name}, masked", digest_of(f"{base.fingerprint}{kept}".encode()).hex())
    chunks = (_cut(own, kept) for own in _of_modality(opened, selection.modality, space))
    return _export(chunks, output, space, model)


def _selection(mask: Mask, pair: Sequence[str] | None, settings: Settings) -> Selection:
    wanted = "vector" if list(mask.examples) == ["vector"] else settings.modality or "vector"
    modality = answering_modality(wanted, mask.examples)
    if modality is None:
        raise InputError(
            f"name one of the mask's modalities with --modality: {', '.join(mask.examples)}"
        )
    found = [s for s in mask.selections_for(modality) if not pair or set(pair) <= set(s.classes)]
    if len(found) != 1:
        raise InputError(
            f"name two of the mask's classes with --pair A B: {', '.join(mask.classes)}"
        )
    return found[0]


def _of_modality(source: Dataset, modality: str, space: EmbeddingSpace) -> Iterator[Columns]:
    """Rows of another modality are dropped only if the caller named the one to keep."""
    settings, log, dropped = space.settings, space.log, 0
    if modality == "vector":  # such a mask does not know what its examples were
        modality = settings.modality or modality
    for chunk in source.chunks(1, log):
        assert not isinstance(chunk, list)
        own = np.isin(chunk["modalities"], [modality, "vector"])
        if not own.all() and not settings.modality:
            found = chunk["modalities"][~own][0]
            way_out = f"score such examples, or leave those rows out with --modality {modality}"
            if modality == "vector":
                way_out = f"if its examples were {found} too, say so with --modality {found}"
            raise InputError(
                f"{chunk['items'][~own][0]} is {found}, and the mask is for {modality}: {way_out}"
            )
        dropped += int((~own).sum())
        if own.any():
            yield take(chunk, own)
    if dropped:
        log.skip([Skip(source.name, f"{dropped:,} rows that are not {modality}")])


def _cut(chunk: Columns, dimensions: list[int]) -> Columns:
    vectors = unit_rows(chunk["embeddings"].take(dimensions, axis=1))
    if (empty := np.isnan(vectors[:, 0])).any():
        raise InputError(f"{chunk['items'][empty][0]} is zero in every kept dimension: drop it")
    return chunk | {"embeddings": vectors}


def _as_columns(batch: Batch) -> Columns:
    """Make columns of a batch, whose items all have a group and a split if the first has."""
    return {"embeddings": batch.vectors} | {
        role: column(getattr(item, field) for item in batch.items)
        for role, field in ITEM_FIELDS.items()
        if role in EXPORTED and getattr(batch.items[0], field) is not None
    }


def _check_output(output: StrPath | None, sources: Dataset, *others: StrPath | None) -> None:
    check_outputs({"vector file": output}, chain(others, sources.files()))
    if output is not None and not str(output).lower().endswith(VECTOR_SUFFIXES):
        raise InputError(f"output {output} must end in .npz, .npy or .parquet")


def _export(
    chunks: Iterator[Columns], output: StrPath | None, space: EmbeddingSpace, model: ModelId | None
) -> Export:
    def counted() -> Iterator[Columns]:
        for chunk in chunks:
            shapes.append(chunk["embeddings"].shape)
            yield chunk
        if not shapes:
            why = "".join(f". {skip}" for skip in log.skipped[:1])
            raise InputError(f"found no pictures, texts or vectors to use{why}")

    shapes, log, path, batch = list[tuple[int, ...]](), space.log, None, None
    if output is None:
        batch = Batch.join([Batch(as_items(chunk), chunk["embeddings"]) for chunk in counted()])
    else:
        write_vectors(output, counted(), model, space.settings)
        path = printable_path(output)
    count, width = sum(shape[0] for shape in shapes), shapes[0][1]
    return Export(path, count, width, model, log.skipped, log.truncated, batch)
