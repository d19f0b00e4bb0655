"""All that the user named for one purpose, as one stream of labelled items."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from clipsel.items import Item, Modality, Origin, Skip
from clipsel.log import Log
from clipsel.settings import Settings
from clipsel.sources import source
from clipsel.sources.columns import VECTORS, Columns
from clipsel.sources.source import Data, Given, Source


@dataclass(frozen=True)
class Dataset:
    sources: Sequence[Source]
    bare_modality: Modality = "vector"
    loose: Sequence[Skip] = field(default_factory=list)

    @property
    def name(self) -> str:
        return ", ".join(each.path or each.label for each in self.sources)

    @property
    def classes(self) -> list[str]:
        """Those that are known before the items are read, in the order they were named."""
        return [each.label for each in self.sources if not each.own_labels]

    @property
    def origins(self) -> list[Origin]:
        """Of the stored vectors."""
        stored = [file for each in self.sources for file in each.stored]
        return [Origin(file.name, file.model, file.table.shape[1]) for file in stored]

    @property
    def needs_encoder(self) -> bool:
        return any(each.items for each in self.sources)

    @property
    def skipped(self) -> list[Skip]:
        """What the listing alone rules out."""
        return [*self.loose, *(skip for each in self.sources for skip in each.skipped)]

    def files(self) -> Iterator[str | None]:
        """The inputs, which no output may replace."""
        return source.input_files(self.sources)

    def listed_counts(self) -> dict[str, Counter[str]] | None:
        """Modality, class, count; or None if only reading the items would tell."""
        if any(each.stored for each in self.sources):
            return None
        counts: dict[str, Counter[str]] = {}
        for each in self.sources:
            for item in each.items:
                counts.setdefault(item.modality, Counter())[item.label] += 1
        return counts

    def without(self, reasons: Mapping[str, str | None], *, harmless: bool = False) -> Self:
        """The pictures or texts of each modality that has a reason become skips."""
        sources = [each.without(reasons, harmless=harmless) for each in self.sources]
        return replace(self, sources=sources)

    def chunks(self, size: int, log: Log) -> Iterator[list[Item] | Columns]:
        """Lists of at most `size` items to embed, and stored rows, in the order of the input."""
        log.skip(self.skipped)
        log.expect(sum(each.size for each in self.sources))
        items: list[Item] = []
        for each in self.sources:
            items += each.items
            for file in each.stored:
                yield from (items[start : start + size] for start in range(0, len(items), size))
                items = []
                for chunk in file.columns(
                    each.label, self.bare_modality, own_labels=each.own_labels
                ):
                    yield chunk
                    log.advance("Reading vectors", len(chunk[VECTORS]))
        yield from (items[start : start + size] for start in range(0, len(items), size))


def open_items(given: Sequence[Given], settings: Settings, texts: Sequence[str] = ()) -> Dataset:
    """Items to answer, export or test, with such labels as they have. Typed `texts` come last."""
    sources = source.open_sources(given, settings)
    if len(sources) == 1:
        sources = [source.with_subfolder_labels(sources[0])]
    sources = [_or_skip(each) for each in sources]
    typed = [source.typed_source(texts)] if texts else []
    return Dataset([*sources, *typed], settings.modality or "vector")


def open_examples(
    given: Sequence[Given], settings: Settings, test: Given | None = None
) -> tuple[Dataset, Dataset | None]:
    """Labelled items to fit on, and those to test on, if there are any."""
    return open_labelled(given, settings), None if test is None else open_labelled([test], settings)


def open_labelled(given: Sequence[Given], settings: Settings) -> Dataset:
    """Labelled items to judge a mask on."""
    sources, loose = source.open_classes(given, settings)
    return Dataset(sources, settings.modality or "vector", loose)


def _or_skip(each: Source) -> Source:
    if each.path and not each.size and all(skip.harmless for skip in each.skipped):
        empty = Skip(each.path, "holds no pictures, texts or vectors", each.label)
        return replace(each, skipped=[*each.skipped, empty])
    return each


__all__ = ["Data", "Dataset", "Given", "open_examples", "open_items", "open_labelled"]
