"""clipsel embed."""

from clipsel.api.batches import read_batches
from clipsel.api.export import check_output, export
from clipsel.api.space import Space
from clipsel.files import StrPath
from clipsel.log import Log, Progress
from clipsel.results.export import Export
from clipsel.settings import Settings, takes_settings
from clipsel.sources.dataset import Given, open_items
from clipsel.sources.stored import as_columns


@takes_settings
def embed(
    *sources: Given,
    output: StrPath | None = None,
    progress: Progress | None = None,
    settings: Settings,
) -> Export:
    """Embed the sources as unit vectors, with their names and labels.

    Args:
        sources: Pictures, folders, tables, files of lines, vector files or [N, D] arrays.
        output: A .npz, .npy or .parquet file to stream the vectors to.
        progress: Takes (stage, done, total).

    Returns:
        An Export. Without `output`, its `batch` has the `items` and their `vectors`.
    """
    opened = open_items(sources, settings)
    check_output(output, opened, settings.config)
    log = Log(progress, strict=settings.strict)
    embeds = opened.needs_encoder or not opened.origins
    space = Space.of(opened.origins, settings, log, embeds=embeds)
    chunks = map(as_columns, read_batches(opened, space, log))
    return export(chunks, output, space.model, space.width, log, settings)
