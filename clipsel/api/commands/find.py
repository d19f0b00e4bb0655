"""clipsel find."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from clipsel.api.copying import Copier
from clipsel.api.examples import as_sources
from clipsel.api.piles import PileReader, check_asking, check_files, reviewing
from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import background_vectors, given_labels, word_vectors
from clipsel.errors import InputError
from clipsel.files import StrPath
from clipsel.finding.answers import Answers
from clipsel.finding.pile import Floats, Pile
from clipsel.finding.search import LEAST_ANSWERS
from clipsel.finding.session import CHOICES, MASK_NEEDS, Session
from clipsel.finding.subjects import SearchSubject
from clipsel.items import Modality
from clipsel.log import Progress
from clipsel.pile_results import Found
from clipsel.render import piles
from clipsel.results import UNDECIDED, UNRELATED
from clipsel.settings import FindOptions, lists_options, resolve_settings
from clipsel.sources.dataset import Given, open_items
from clipsel.sources.label_files import LabelFile

_OTHER = "other"
_NOTHING_TO_FIND = "say what to find, with --label, --examples or an answer that is yes"


@lists_options
def find(
    *pile: Given,
    labels: Sequence[str] | str = (),
    examples: Sequence[Given] | Given = (),
    answers: StrPath | None = None,
    ask: int = 0,
    review: bool | Callable[[str], None] = False,
    port: int | None = None,
    top: int | None = None,
    min_precision: float | None = None,
    copy_to: StrPath | None = None,
    report: StrPath | None = None,
    output: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[FindOptions],
) -> Found:
    """Find one thing in an unsorted pile, from words, examples and yes-or-no answers.

    Args:
        pile: Pictures, folders, tables, files of lines, vector files or [N, D] arrays.
        labels: WORDS or NAME=WORDS for the wanted thing. Several say it in several ways.
        examples: Items of the wanted thing only. One is enough.
        answers: A CSV file with the columns item and label, which is yes or no.
        ask: How many rows to add to that file, for somebody to fill in.
        review: Ask in a web page, and return when it is finished. A function takes its address.
        port: The page's port on 127.0.0.1, for a tunnel. Without it, a free one is taken.
        top: Return this many of the best items, in place of those above the cut.
        min_precision: Cut where this share of the matches is expected to be right.
        copy_to: A folder to copy the matching files into.
        report: An HTML gallery to write.
        output: A mask file to write, with which `compare` tells the thing from "other".
        progress: Takes (stage, done, total).
    """
    settings = resolve_settings(options, FindOptions)
    named = [label.partition("=") for label in given_labels(labels, settings)]
    words = [(own or name).strip() for name, _, own in named]
    sources = as_sources(examples)
    if not pile:
        raise InputError("nothing to search: give a folder, a table or a file of vectors")
    if not all(words):
        raise InputError("a --label is empty: give some words")
    if answers is None and (output is not None or min_precision is not None):
        raise InputError("-o and --min-precision need answers: add --answers answers.csv --review")
    check_asking(answers, ask, review, port)
    _check_cut(top, min_precision)

    adds_answers = bool(ask or review)
    file = None
    if answers is not None:
        file = LabelFile(answers, missing_ok=adds_answers, question=words, choices=CHOICES)
    said = [row.label for row in file.rows if row.label in ("yes", "no")] if file else []
    if not (words or sources or "yes" in said):
        raise InputError(_NOTHING_TO_FIND)
    if output is not None and not review and len(said) < LEAST_ANSWERS:
        raise InputError(f"{MASK_NEEDS}. Add some first, without -o")

    searched = open_items(pile, settings, ignore=[answers])
    shown = open_items(sources, settings, ignore=[answers]) if sources else None
    datasets = [searched, shown] if shown else [searched]
    check_files(
        datasets,
        answers=answers,
        adds_answers=adds_answers,
        output=output,
        report=report,
        copies=copy_to is not None,
    )
    copier = None if copy_to is None else Copier(copy_to, [*pile, *sources])
    if file is not None:
        file.check(searched)

    with reviewing(review, port) as finished, tempfile.TemporaryFile() as spool:
        space = EmbeddingSpace.of(datasets, settings, progress, embeds=bool(words))
        reader = PileReader(space)
        items, rows = reader.read(searched, shown, spool)
        log_odds = _word_log_odds(words, rows, reader.modality, space)
        session = Session(Answers(items, rows, file), log_odds, top, min_precision)
        if not (words or sources or "yes" in session.answers.labels.values()):
            raise InputError(_NOTHING_TO_FIND)

        wordings = words or (file.question if file else [])
        heading = piles.search_question(wordings, has_examples=bool(sources))
        if review:
            space.log.begin("Waiting for the answers in the page")
        subject = SearchSubject(session, heading, reader.examples, wants_mask=output is not None)
        with finished(subject) as last_screen:
            found = session.found(space.log)
            last_screen += piles.found_summary(found)
            if output is not None:
                names = [name.strip() for name, _, _ in named]
                found = _with_mask(found, session, _class_name(names, sources), space)
                assert found.mask is not None
                found.mask.save(output)
            if ask:
                found = replace(found, asked=session.answers.ask(session.questions(ask)))
            matches = [items[row] for row in session.matches()]
            if copier is not None:
                copier.copy(matches, [""] * len(matches))
                copier.finish()
                last_screen += copier.note_strays()
            if report is not None:
                from clipsel.api.reports import write_report

                sought = piles.sought(wordings, has_examples=bool(sources))
                write_report(
                    report,
                    "find",
                    result=found,
                    items=matches,
                    sought=sought,
                    shown=reader.examples,
                )
            outputs = piles.Outputs(answers, copy_to, report, output)
            last_screen += piles.found_ending(found, outputs)
    return found


def _check_cut(top: int | None, min_precision: float | None) -> None:
    if top is not None and min_precision is not None:
        raise InputError("--top and --min-precision both say where to cut: give one")
    if top is not None and top < 1:
        raise InputError("--top must be 1 or more")
    if min_precision is not None and not 0 <= min_precision <= 1:
        raise InputError("--min-precision must be 0 to 1, such as 0.95")


def _word_log_odds(
    words: list[str], pile: Pile, modality: Modality | None, space: EmbeddingSpace
) -> Floats | float:
    if not words:
        return 0.0
    word = word_vectors(words, modality or "image", space).mean(axis=0)
    background = None if modality == "text" else background_vectors(space)
    return pile.word_log_odds(word, background)


def _class_name(names: list[str], sources: list[Given]) -> str:
    """Name the thing by its first label, or else by the examples' file."""
    stems = [Path(each).stem for each in sources if isinstance(each, str | Path)]
    name = next(filter(None, [*names, *stems]), _OTHER)
    return "wanted" if name in (_OTHER, UNDECIDED, UNRELATED) else name


def _with_mask(found: Found, session: Session, name: str, space: EmbeddingSpace) -> Found:
    if lack := session.lack_for_mask():
        raise InputError(f"{lack}. Add some first, without -o")
    from clipsel.api.pile_masks import fit_pile_mask  # it imports torch

    assert found.count is not None
    pile = session.answers.pile
    wanted, others = session.mask_sides()
    share = (found.count.estimate + 0.5) / (pile.size + 1)  # never 0 or 1
    shares = np.array([share, 1 - share])
    modality = session.answers.items[0].modality
    mask, said = fit_pile_mask(pile, modality, {name: wanted, _OTHER: others}, shares, space)
    return replace(found, mask=mask, mask_f1=session.search().f1(said == 0))
