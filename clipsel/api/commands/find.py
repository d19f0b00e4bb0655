"""clipsel find."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Unpack

import msgspec
import numpy as np

from clipsel.api.copying import Copier
from clipsel.api.examples import as_sources
from clipsel.api.piles import PileReader
from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import background_vectors, given_labels, word_vectors
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs
from clipsel.finding.pile import Floats, spread
from clipsel.finding.review import Session, serve
from clipsel.log import Progress
from clipsel.mask import Mask
from clipsel.pile_results import Found
from clipsel.results import UNDECIDED, UNRELATED
from clipsel.settings import (
    LEAST_EXAMPLES,
    FindOptions,
    lists_options,
    resolve_settings,
)
from clipsel.sources.dataset import Dataset, Given, open_items
from clipsel.sources.label_files import LabelFile

_MOST_QUESTIONS = 500
_MASK_ROWS = 5000  # of each class
_OTHER = "other"

_notes = logging.getLogger(__name__)


@lists_options
def find(
    *pile: Given,
    labels: Sequence[str] | str = (),
    examples: Sequence[Given] | Given = (),
    answers: StrPath | None = None,
    ask: int = 0,
    review: bool | Callable[[str], None] = False,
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
    if not (words or sources or answers):
        raise InputError("say what to find, with --label, --examples or both")
    if not all(words):
        raise InputError("a --label is empty: give some words")
    if answers is None and (ask or review):
        raise InputError(
            "--ask and --review need a file for the answers: add --answers answers.csv"
        )
    if answers is None and (output is not None or min_precision is not None):
        raise InputError("-o and --min-precision need answers: add --answers answers.csv --review")
    _check_numbers(ask, top, min_precision)
    file = None if answers is None else LabelFile(answers, missing_ok=bool(ask or review))
    datasets = [open_items(each, settings) for each in (pile, sources) if each]
    inputs = chain([settings.config], *(each.files() for each in datasets))
    check_outputs({"mask": output, "report": report}, inputs)
    check_outputs({"labels": answers if ask or review else None}, ())  # it may lie in the pile
    copier = None if copy_to is None else Copier(copy_to, [*pile, *sources])

    space = EmbeddingSpace.of(datasets, settings, progress, embeds=bool(words))
    log = space.log
    stems = [Path(each).stem for each in sources if isinstance(each, str | Path)]
    name = next(filter(None, [*(name.strip() for name, *_ in named), *stems]), "wanted")
    with tempfile.TemporaryFile() as spool:
        session = _session(datasets, words, file, spool, space)
        if review:
            log.begin("Waiting for the answers in the page")
            serve(session, name, lambda: session.found(top, min_precision, log)[0], review)
        found, rows = session.found(top, min_precision, log)
        questions = session.questions(ask) if ask else []
        mask = None if output is None else _mask(session, found, name, space)
        session.save(dict.fromkeys(questions, ""), overwrite=False)
    found, items = replace(found, asked=len(questions), mask=mask), [session.items[r] for r in rows]
    if mask is not None and output is not None:
        mask.save(output)
    if copier is not None and copy_to is not None:
        copier.copy(items, [""] * len(items))
        copier.finish()
        if (others := len(list(Path(copy_to).glob("*"))) - len(items)) > 0:
            _notes.warning("%s also holds %d files that are no matches.", copy_to, others)
    if report is not None:
        from clipsel.api.reports import write_report

        write_report(report, "find", result=found, items=items)
    return found


def _check_numbers(ask: int, top: int | None, min_precision: float | None) -> None:
    if top and min_precision:
        raise InputError("--top and --min-precision both say where to cut: give one")
    if top is not None and top < 1:
        raise InputError("--top must be 1 or more")
    if not 0 <= ask <= _MOST_QUESTIONS:
        raise InputError(f"--ask must be 0 to {_MOST_QUESTIONS:,}")
    if min_precision is not None and not 0 <= min_precision <= 1:
        raise InputError("--min-precision must be 0 to 1, such as 0.95")


def _session(
    given: list[Dataset],
    words: list[str],
    file: LabelFile | None,
    spool: IO[bytes],
    space: EmbeddingSpace,
) -> Session:
    reader = PileReader(space)
    items, pile = reader.read(given[0], given[1] if len(given) > 1 else None, spool)
    log_odds: Floats | float = 0.0
    if words:
        word = word_vectors(words, reader.modality or "image", space).mean(axis=0)
        background = None if reader.modality == "text" else background_vectors(space)
        log_odds = pile.word_log_odds(word, background)
    session = Session(items, pile, log_odds, file)
    if not (words or len(pile.examples) or any(session.answers().values())):
        raise InputError("say what to find, with --label, --examples or an answer that is yes")
    return session


def _mask(session: Session, found: Found, name: str, space: EmbeddingSpace) -> Mask:
    """Fit the usual selector on the pile, as the cut labels it."""
    pile, search = session.pile, session.search()
    wanted = np.concatenate([search.above_cut(None), np.arange(pile.size, len(pile.original))])
    wanted = np.unique(pile.original[wanted])
    sides = [spread(rows, _MASK_ROWS) for rows in (wanted, np.setdiff1d(pile.distinct, wanted))]
    if not (found.count and found.precision) or min(map(len, sides)) < LEAST_EXAMPLES:
        raise InputError(
            "a mask needs more answers: at least ten, with five yes or examples and four no. "
            "Add some with --review or --ask, without -o"
        )
    from clipsel.fit.examples import Examples  # these import torch
    from clipsel.fit.masks import fit_mask

    space.log.begin("Selecting dimensions")
    classes = ["wanted" if name in (_OTHER, UNDECIDED, UNRELATED) else name, _OTHER]
    labels = [label for label, rows in zip(classes, sides, strict=True) for _ in rows]
    rows, settings = pile.take(np.concatenate(sides)), space.settings
    examples = Examples.of_rows(session.items[0].modality, rows, labels, settings.seed)
    share = (found.count.estimate + 0.5) / (pile.size + 1)  # never 0 or 1
    shares = dict(zip(classes, (share, 1 - share), strict=True))
    return msgspec.structs.replace(fit_mask(examples, settings, space.model)[0], shares=shares)
