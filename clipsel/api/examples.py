"""Gathering labelled examples into one tally for each modality that every class has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from clipsel.analysis.study import Study, TooFewExamples
from clipsel.analysis.tally import Tally
from clipsel.api.batches import read_batches
from clipsel.api.labels import word_vectors, words_by_class
from clipsel.api.space import Space
from clipsel.errors import InputError
from clipsel.hardware import limit_torch_threads, resolve_device
from clipsel.items import MODALITIES, Item, Modality, Origin, Skip, Vectors
from clipsel.log import Log
from clipsel.mask import Mask
from clipsel.settings import MAX_CLASSES, Settings
from clipsel.sources.dataset import Dataset

_LEFT_OUT = "left out: "


@dataclass(frozen=True)
class Gathered:
    classes: list[str]
    tallies: dict[Modality, Tally]
    words: list[str]
    space: Space
    settings: Settings

    @classmethod
    def of(
        cls,
        sources: Dataset,
        labels: Sequence[str],
        least: int,
        others: list[Origin],
        embeds: bool,
        settings: Settings,
        log: Log,
    ) -> Self:
        """A modality is kept if every class has `least` items of it."""
        classes = dict.fromkeys(sources.classes)
        _check_class_count(len(classes))
        words = words_by_class(labels, list(classes)) if labels and classes else []
        sources = _without_lacking_modalities(sources, least)
        embeds = embeds or sources.needs_encoder or bool(labels)
        space = Space.of([*sources.origins, *others], settings, log, embeds=embeds)
        limit_torch_threads()
        device = "cpu" if settings.ray else resolve_device(settings.device)
        tallies: dict[str, Tally] = {}
        for batch in read_batches(sources, space, log):
            classes |= dict.fromkeys(batch.rows_by("label"))
            _check_class_count(len(classes))
            for kind, part in batch.split_by("modality"):
                tallies.setdefault(kind, Tally(settings.seed, device)).add(part)
        if len(classes) < 2:
            raise InputError("the vectors all have one label: two or more classes are needed")

        kept, counts = {}, {kind: tally.counts for kind, tally in tallies.items()}
        for modality in (each for each in MODALITIES if each in tallies):
            if lack := _lack(modality, counts[modality], list(classes), least):
                log.skip([_left_out(item, lack) for item in tallies[modality].items()])
            else:
                kept[modality] = tallies[modality]
        if not kept:
            raise _nothing_left(list(classes), counts, least, log.skipped)
        words = words or (words_by_class(labels, list(classes)) if labels else [])
        return cls(list(classes), kept, words, space, settings)

    def word_vectors(self, modality: Modality) -> Vectors | None:
        return word_vectors(self.words, modality, self.space) if self.words else None

    def study(self, modality: Modality) -> Study:
        words = self.word_vectors(modality)
        return Study.of(self.tallies[modality], self.classes, self.settings, words)

    def studies(self) -> list[Study]:
        """Of each modality that is large enough once copies count as one."""
        studies, lacks = [], {}
        for modality in self.tallies:
            try:
                studies.append(self.study(modality))
            except TooFewExamples as error:
                lacks[modality] = str(error)
        if not studies:
            raise InputError(f"{'; '.join(lacks.values())}: add some, or use compare --examples")
        for modality, lack in lacks.items():
            self.space.log.skip([_left_out(item, lack) for item in self.tallies[modality].items()])
        return studies

    def mask(self, studies: Sequence[Study]) -> Mask:
        return Mask(
            model=self.space.model,
            width=studies[0].sample.vectors.shape[1],
            classes=self.classes,
            metric=self.settings.metric,
            selections=[selection for study in studies for selection in study.selections()],
            examples={study.modality: study.examples() for study in studies},
        )


def _check_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(f"{count} classes are over the limit of {MAX_CLASSES}: group them")


def _without_lacking_modalities(sources: Dataset, least: int) -> Dataset:
    """What the listing already rules out is not embedded."""
    if (counts := sources.listed_counts()) is None:
        return sources
    classes = list(
        dict.fromkeys([*sources.classes, *(c for each in counts.values() for c in each)])
    )
    lacks = {modality: _lack(modality, counts[modality], classes, least) for modality in counts}
    if all(lacks.values()):
        raise _nothing_left(classes, counts, least, sources.skipped)
    return sources.without({modality: _LEFT_OUT + lack for modality, lack in lacks.items() if lack})


def _lack(modality: str, counts: Mapping[str, int], classes: list[str], least: int) -> str | None:
    for name in classes:
        if (count := counts.get(name, 0)) < least:
            return f"class '{name}' has {count} {modality} item(s), and at least {least} are needed"
    return None


def _left_out(item: Item, lack: str) -> Skip:
    return Skip(item.name, _LEFT_OUT + lack, item.label)


def _nothing_left(
    classes: list[str], counts: Mapping[str, Mapping[str, int]], least: int, skipped: list[Skip]
) -> InputError:
    present = {modality: each for modality, each in counts.items() if each}
    lacks = [_lack(modality, each, classes, least) or "" for modality, each in present.items()]
    message = "; ".join(lacks) or "the sources hold no pictures, texts or vectors"
    if len(present) > 1:
        message += " (pictures, texts and bare vectors are never pooled)"
    if faults := [s for s in skipped if not s.harmless and not s.reason.startswith(_LEFT_OUT)]:
        message += f". Skipped {len(faults)}, first {faults[0].item}: {faults[0].reason}"
    return InputError(f"{message}. Add items{', or use compare --examples' * (least > 1)}")
