"""Gathering labelled examples into one tally for each modality that every class has."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from clipsel.analysis.study import Study, TooFewExamples
from clipsel.analysis.tally import Tally
from clipsel.api.labels import word_vectors, words_by_class
from clipsel.embedding.embedder import Embedder
from clipsel.embedding.hardware import limit_torch_threads, resolve_device
from clipsel.embedding.sources import Source
from clipsel.errors import InputError
from clipsel.items import MODALITIES, Item, Modality, Skip, Vectors
from clipsel.mask import Mask
from clipsel.settings import MAX_CLASSES, Settings

_LEFT_OUT = "left out: "


@dataclass(frozen=True)
class Gathered:
    classes: list[str]
    tallies: dict[Modality, Tally]
    words: list[str]
    embedder: Embedder
    settings: Settings

    @classmethod
    def of(
        cls,
        sources: Sequence[Source],
        labels: Sequence[str],
        least: int,
        embedder: Embedder,
        settings: Settings,
    ) -> Self:
        """A modality is kept if every class has `least` items of it."""
        classes = dict.fromkeys(source.label for source in sources if not source.own_labels)
        _check_class_count(len(classes))
        words = words_by_class(labels, list(classes)) if labels and classes else []
        sources = _without_lacking_modalities(sources, least)
        embedder.plan(sources)
        limit_torch_threads()
        device = "cpu" if settings.ray else resolve_device(settings.device)
        tallies: dict[str, Tally] = {}
        for batch in embedder.batches(sources):
            classes |= dict.fromkeys(batch.rows_by("label"))
            _check_class_count(len(classes))
            for kind, part in batch.split_by("modality"):
                tallies.setdefault(kind, Tally(settings.seed, device)).add(part)
        if len(classes) < 2:
            raise InputError("the vectors all have one label: two or more classes are needed")

        kept, counts = {}, {kind: tally.counts for kind, tally in tallies.items()}
        for modality in (each for each in MODALITIES if each in tallies):
            if lack := _lack(modality, counts[modality], list(classes), least):
                embedder.skip([_left_out(item, lack) for item in tallies[modality].items()])
            else:
                kept[modality] = tallies[modality]
        if not kept:
            raise _nothing_left(list(classes), counts, least, embedder.skipped)
        words = words or (words_by_class(labels, list(classes)) if labels else [])
        return cls(list(classes), kept, words, embedder, settings)

    def word_vectors(self, modality: Modality) -> Vectors | None:
        return word_vectors(self.words, modality, self.embedder) if self.words else None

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
            self.embedder.skip([_left_out(item, lack) for item in self.tallies[modality].items()])
        return studies

    def mask(self, studies: Sequence[Study]) -> Mask:
        return Mask(
            model=self.embedder.model,
            width=studies[0].sample.vectors.shape[1],
            classes=self.classes,
            metric=self.settings.metric,
            selections=[selection for study in studies for selection in study.selections()],
            examples={study.modality: study.examples() for study in studies},
        )


def _check_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(f"{count} classes are over the limit of {MAX_CLASSES}: group them")


def _without_lacking_modalities(sources: Sequence[Source], least: int) -> Sequence[Source]:
    """What the listing already rules out is not embedded."""
    listed = [source for source in sources if not source.stored]
    classes = [source.label for source in listed]
    counts: dict[str, Mapping[str, int]] = {
        modality: Counter(i.label for s in sources for i in s.items if i.modality == modality)
        for modality in ("image", "text")
    }
    lacks = {modality: _lack(modality, counts[modality], classes, least) for modality in counts}
    if all(lacks.values()) and len(listed) == len(sources):
        raise _nothing_left(classes, counts, least, [s for each in sources for s in each.skipped])
    reasons = {modality: _LEFT_OUT + lack for modality, lack in lacks.items() if lack}
    return [source.without(reasons) for source in sources]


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
