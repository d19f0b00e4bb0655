"""clipsel compare."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, Unpack

from msgspec.structs import replace

from clipsel.api import gates
from clipsel.api.copying import Copier
from clipsel.api.examples import as_sources, can_hold_out, read_examples, usable
from clipsel.api.layers import read_for, try_layers
from clipsel.api.masks import (
    GivenMask,
    answerable,
    as_used,
    layers_of,
    mask_file,
    predictors_of,
)
from clipsel.api.space import EmbeddingSpace
from clipsel.api.tags.compare import compare_tags
from clipsel.api.tags.requests import load_any_mask
from clipsel.api.words import (
    background_vectors,
    given_labels,
    word_vectors,
    words_alone,
    words_by_class,
)
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs
from clipsel.items import Modality, SeenKeys, Skip
from clipsel.log import Progress
from clipsel.mask import Mask
from clipsel.predict.answers import Answerer, Predictors, Scored
from clipsel.predict.label_next import LabelCandidates
from clipsel.predict.novelty import Background
from clipsel.predict.predictor import Predictor
from clipsel.results import Answer, Basis, Comparison
from clipsel.settings import CompareOptions, FitOptions, Settings, lists_options, resolve_settings
from clipsel.sources.dataset import Dataset, Given, open_items
from clipsel.sources.splits import open_examples
from clipsel.tag_mask import TagMask


@lists_options
def compare(
    *queries: Given,
    texts: Sequence[str] | str = (),
    mask: GivenMask | None = None,
    examples: Sequence[Given] | Given = (),
    labels: Sequence[str] = (),
    copy_to: StrPath | None = None,
    report: StrPath | None = None,
    on_answers: Callable[[list[Answer]], None] | None = None,
    on_unanswered: Callable[[Skip], None] | None = None,
    progress: Progress | None = None,
    **options: Unpack[CompareOptions],
) -> Comparison:
    """Name the class of each query, from a mask, from examples or from label words alone.

    Args:
        queries: Pictures, folders, tables, files of lines, vector files or [N, D] arrays.
        texts: Texts to answer. Their answers come last.
        mask: A Mask or its file. Give this, or `examples`, `labels` or both of those.
        examples: A source of classes, a list with one source for each, or {class: source}.
        labels: WORDS or CLASS=WORDS, one for each class.
        copy_to: A folder to copy each picture into, in a subfolder for its answer.
        report: An HTML file to write.
        on_answers: Takes the answers in batches. They are then not kept.
        on_unanswered: Takes each query that cannot be answered, as it comes. The answers
            then come at once too, and their batch lowers no probability.
        progress: Takes (stage, done, total).

    Returns:
        A Comparison. Nothing is raised for its `failed_gates` or `unanswered`.
    """
    settings = resolve_settings(options, CompareOptions)
    texts = [texts] if isinstance(texts, str) else texts
    labels = given_labels(labels, settings)
    examples = as_sources(examples)
    if (mask is None) != bool(examples or labels):
        raise InputError("give either --mask, or --examples, --label or both of those")
    if mask is not None:
        _refuse_fit_options(options)
    if not queries and not texts:
        raise InputError("nothing to answer: give a file, a folder or --text")
    asked = open_items(queries, settings, texts, live=True)
    taught = open_examples(examples, settings)[0] if examples else None
    inputs = [settings.config, settings.label_file, mask_file(mask)]
    example_files = taught.files() if taught else ()
    check_outputs({"report": report}, chain(inputs, asked.files(), example_files))
    copier = None if copy_to is None else Copier(copy_to, [*queries, *examples])

    mask = None if mask is None else load_any_mask(mask)
    if isinstance(mask, TagMask):
        return compare_tags(asked, mask, copier, report, on_answers, on_unanswered, progress)
    if mask is not None:
        grounds = _from_mask(as_used(mask, settings), asked, settings, progress)
    elif taught is not None:
        grounds = _from_examples(taught, labels, asked, settings, progress)
    else:
        grounds = _from_words(labels, asked, settings, progress)
    # Who takes each failure as it comes wants the answers between them, and cannot wait.
    sees_batch = on_unanswered is None
    mask = grounds.mask
    answerer = Answerer(
        grounds.predictors,
        settings,
        mask.shares if mask else None,
        layers=layers_of(mask) if mask else None,
        sees_batch=sees_batch,
    )
    layers = mask.layers if mask else None
    if layers and settings.label_next and asked.origins and asked.needs_encoder:
        raise InputError(
            "--label-next cannot set pictures beside stored vectors: add --layers none"
        )
    space = grounds.space
    log = space.log
    if settings.expect not in (None, answerer.names[answerer.unrelated], *answerer.classes):
        listed = ", ".join(answerer.classes)
        raise InputError(f"--expect {settings.expect} is none of the classes: {listed}")

    answers: list[Answer] = []
    hand_over = on_answers or answers.extend
    tally = Counter(dict.fromkeys(answerer.classes, 0))
    if settings.min_probability is not None:
        tally[answerer.names[answerer.undecided]] = 0
    candidates = LabelCandidates(answerer, grounds.seen, settings)
    if report is not None:
        from clipsel.api.reports import AnswerSheet, write_report  # pages take long to import

        sheet = AnswerSheet()
    skipped_examples = len(log.skipped)
    log.on_skip = on_unanswered

    def scored() -> Iterator[Scored]:
        for batch in read_for(layers, answerable(asked, answerer.predictors), space):
            scores = answerer.score(batch, with_cosines=True)
            if settings.label_next:
                candidates.add(scores, batch.vectors)
            yield scores

    for decided in answerer.decide_all(scored()):
        found = answerer.answers(decided)
        said = [each.answer for each in found]
        tally.update(said)
        if report is not None:
            sheet.add(decided, found)
        if copier is not None:
            copier.copy(decided.scored.items, said)
        hand_over(found)
    if copier is not None:
        copier.finish()

    unanswered = [skip for skip in log.skipped[skipped_examples:] if not skip.harmless]
    if not tally.total():
        why = unanswered[0] if unanswered else "none was found"
        raise InputError(f"no query could be answered. {why}")
    result = Comparison(
        classes=answerer.classes,
        rule=settings.rule,
        basis=grounds.basis,
        depth=layers.depth if layers else None,
        answers=answers,
        tally=dict(tally),
        shares=answerer.named_shares(),
        counts=answerer.estimated_counts(),
        rare=answerer.rare_classes(),
        shifted=answerer.is_shifted,
        label_next=candidates.suggestions(),
        skipped=log.skipped,
        unanswered=unanswered,
        truncated=log.truncated,
        failed_gates=gates.on_answers(tally, settings.expect),
    )
    if report is not None:
        write_report(report, "compare", result=result, sheet=sheet)
    return result


def _refuse_fit_options(options: Mapping[str, object]) -> None:
    """Refuse the options of a new mask beside one: people take --threshold for a probability."""
    for name in sorted(FitOptions.__annotations__.keys() - {"seed", "layers"}):
        if options.get(name) not in (None, getattr(Settings(), name)):
            raise InputError(
                f"--{name.replace('_', '-')} shapes a new mask, so it does nothing beside --mask: "
                "give it to clipsel score. To hold back unsure answers, use --min-probability"
            )


class _Grounds(NamedTuple):
    """What the answers rest on."""

    space: EmbeddingSpace
    basis: Basis
    predictors: Predictors
    mask: Mask | None = None  # where one answers all items
    seen: Sequence[SeenKeys] = ()  # the keys of the examples


def _from_mask(
    mask: Mask, asked: Dataset, settings: Settings, progress: Progress | None
) -> _Grounds:
    space = EmbeddingSpace.of([answerable(asked, mask.examples)], settings, progress, mask)
    return _Grounds(space, "mask", predictors_of(mask), mask)


def _from_words(
    labels: Sequence[str], asked: Dataset, settings: Settings, progress: Progress | None
) -> _Grounds:
    if settings.demands_layers:
        raise InputError("--layers needs examples: label words know only the embedding")
    words = words_alone(labels)
    space = EmbeddingSpace.of([asked], settings, progress, embeds=True)
    return _Grounds(space, "labels", _predictors_by_words(words, space))


def _from_examples(
    taught: Dataset,
    labels: Sequence[str],
    asked: Dataset,
    settings: Settings,
    progress: Progress | None,
) -> _Grounds:
    taught = usable(taught, 1)
    words = words_by_class(labels, taught.classes, settings)
    space = EmbeddingSpace.of([taught, asked], settings, progress, embeds=bool(words))
    from clipsel.fit.masks import fit_few, fit_mask  # this imports torch

    modalities = read_examples(taught, words, 1, space)
    predictors: dict[Modality, Predictor] = {}
    basis: Basis = "mask"
    with_layers = None
    for examples in modalities:
        if can_hold_out(examples):
            mask, tuning = fit_mask(examples, settings, space.model)
            predictors[examples.modality] = Predictor.of_mask(mask, examples.modality)
            if found := try_layers(modalities, tuning.plans, space):
                with_layers = replace(mask, layers=found[0])
        else:
            if settings.demands_layers:
                raise InputError("--layers needs enough examples for a mask: add some")
            predictors[examples.modality] = fit_few(examples, settings)
            basis = "few examples"
    return _Grounds(space, basis, predictors, with_layers, [each.seen for each in modalities])


def _predictors_by_words(words: Mapping[str, str], space: EmbeddingSpace) -> Predictors:
    """Only a picture can be unrelated: CLIP finds nearly any two texts alike."""
    classes = list(words)
    phrases = list(words.values())
    for_pictures = word_vectors(phrases, "image", space)
    background = []
    if not space.settings.force_choice:
        background.append(Background(for_pictures, background_vectors(space)))
    return {
        "image": Predictor.of_centres(classes, "image", for_pictures, background),
        "text": Predictor.of_centres(classes, "text", word_vectors(phrases, "text", space)),
        "vector": Predictor.of_centres(classes, "vector", for_pictures),
    }
