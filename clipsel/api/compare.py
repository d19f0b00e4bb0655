"""clipsel compare."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, Unpack

from clipsel.api.batches import read_batches
from clipsel.api.copying import Copier
from clipsel.api.examples import can_hold_out, read_examples, usable
from clipsel.api.labels import (
    background_vectors,
    given_labels,
    word_vectors,
    words_alone,
    words_by_class,
)
from clipsel.api.masks import GivenMask, answerable, load_mask, mask_file, predictors_of
from clipsel.api.space import Space
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs
from clipsel.items import Modality, Skip
from clipsel.log import Log, Progress
from clipsel.predict.answer_sheet import AnswerSheet
from clipsel.predict.answers import Predictors
from clipsel.predict.novelty import Background
from clipsel.predict.predictor import Predictor
from clipsel.results.comparison import UNDECIDED, UNRELATED, Answer, Basis, Comparison
from clipsel.settings import CompareOptions, FitOptions, Settings, lists_options, resolve_settings
from clipsel.sources.dataset import Dataset, Given, open_examples, open_items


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
        on_answers: Takes the answers in batches as they come. They are then not kept.
        on_unanswered: Takes each query that cannot be answered, as it comes.
        progress: Takes (stage, done, total).

    Returns:
        A Comparison. Nothing is raised for its `failed_gates` or `unanswered`.
    """
    settings = resolve_settings(options, CompareOptions)
    texts = [texts] if isinstance(texts, str) else texts
    labels, examples = given_labels(labels, settings), _as_sources(examples)
    if (mask is None) != bool(examples or labels):
        raise InputError("give either --mask, or --examples, --label or both of those")
    if mask is not None:
        _refuse_fit_options(options)
    if not queries and not texts:
        raise InputError("nothing to answer: give a file, a folder or --text")
    asked = open_items(queries, settings, texts, live=True)
    taught = open_examples(examples, settings)[0] if examples else None
    inputs = [settings.config, settings.label_file, mask_file(mask)]
    check_outputs(
        {"report": report}, chain(inputs, asked.files(), taught.files() if taught else ())
    )
    copier = None if copy_to is None else Copier(copy_to, [*queries, *examples])

    log = Log(progress, strict=settings.strict)
    predictors, basis, space = _grounds(mask, taught, labels, asked, settings, log)
    classes = list(next(iter(predictors.values())).classes)
    _check_classes(classes, settings)

    answers: list[Answer] = []
    sheet = AnswerSheet(classes, predictors, settings)
    skipped_examples, log.on_skip = len(log.skipped), on_unanswered
    for batch in read_batches(answerable(asked, predictors), space, log):
        found = sheet.answer(batch)
        if copier is not None:
            copier.copy(batch.items, [each.answer for each in found])
        (on_answers or answers.extend)(found)
    if copier is not None:
        copier.finish()

    unanswered = [skip for skip in log.skipped[skipped_examples:] if not skip.harmless]
    if not sheet.tally.total():
        why = f"{unanswered[0].item}: {unanswered[0].reason}" if unanswered else "none was found"
        raise InputError(f"no query could be answered. {why}")
    result = Comparison(
        classes=classes,
        rule=settings.rule,
        basis=basis,
        answers=answers,
        tally=dict(sheet.tally),
        label_next=sheet.label_next(),
        skipped=log.skipped,
        unanswered=unanswered,
        truncated=log.truncated,
        failed_gates=_failed_gates(sheet, settings.expect),
    )
    if report is not None:
        from clipsel.api.reports import report_comparison

        report_comparison(report, result, sheet)
    return result


def _refuse_fit_options(options: Mapping[str, object]) -> None:
    """A mask is already fitted. People take --threshold for a probability."""
    for name in sorted(FitOptions.__annotations__.keys() - {"seed"}):
        if options.get(name) not in (None, getattr(Settings(), name)):
            raise InputError(
                f"--{name.replace('_', '-')} shapes a new mask, so it does nothing beside --mask: "
                "give it to clipsel score. To hold back unsure answers, use --min-probability"
            )


def _as_sources(examples: Any) -> list[Given]:
    several = isinstance(examples, Sequence) and not isinstance(examples, str | bytes)
    return list(examples) if several else [examples]


def _grounds(
    mask: GivenMask | None,
    taught: Dataset | None,
    labels: Sequence[str],
    asked: Dataset,
    settings: Settings,
    log: Log,
) -> tuple[Predictors, Basis, Space]:
    if mask is not None:
        mask = load_mask(mask)
        embeds = answerable(asked, mask.examples).needs_encoder
        space = Space.of([mask.origin, *asked.origins], settings, log, embeds=embeds)
        return predictors_of(mask), "mask", space
    if taught is None:
        words = words_alone(labels)
        space = Space.of(asked.origins, settings, log, embeds=True)
        return predictors_by_words(words, space), "labels", space
    taught, words = usable(taught, 1), words_by_class(labels, taught.classes, settings)
    embeds = taught.needs_encoder or asked.needs_encoder or bool(words)
    space = Space.of([*taught.origins, *asked.origins], settings, log, embeds=embeds)
    return *predictors_by_examples(taught, words, space), space


def _check_classes(classes: list[str], settings: Settings) -> None:
    if settings.expect not in (None, UNRELATED, *classes):
        raise InputError(f"--expect {settings.expect} is none of the classes: {', '.join(classes)}")
    if settings.min_probability is not None and UNDECIDED in classes:
        raise InputError(f"--min-probability answers '{UNDECIDED}': rename the class of that name")


def _failed_gates(sheet: AnswerSheet, expected: str | None) -> list[str]:
    total = sheet.tally.total()
    if expected is None or sheet.tally[expected] == total:
        return []
    return [f"{total - sheet.tally[expected]} of {total} answers are not '{expected}'"]


def predictors_by_words(words: Mapping[str, str], space: Space) -> Predictors:
    """Only a picture can be unrelated: CLIP finds nearly any two texts alike."""
    classes, phrases = list(words), list(words.values())
    for_pictures = word_vectors(phrases, "image", space)
    background = None
    if not space.settings.force_choice:
        background = Background(for_pictures, background_vectors(space))
    return {
        "image": Predictor.of_centres(classes, "image", for_pictures, background),
        "text": Predictor.of_centres(classes, "text", word_vectors(phrases, "text", space), None),
        "vector": Predictor.of_centres(classes, "vector", for_pictures, None),
    }


def predictors_by_examples(
    dataset: Dataset, words: Mapping[str, str], space: Space
) -> tuple[Predictors, Basis]:
    from clipsel.fit.masks import fit_few, fit_mask  # this imports torch

    settings, predictors = space.settings, dict[Modality, Predictor]()
    basis: Basis = "mask"
    for examples in read_examples(dataset, words, 1, space, space.log):
        if can_hold_out(examples):
            mask, _ = fit_mask(examples, settings, space.model)
            predictors[examples.modality] = Predictor.of_mask(mask, examples.modality)
        else:
            predictors[examples.modality], basis = fit_few(examples, settings), "few examples"
    return predictors, basis
