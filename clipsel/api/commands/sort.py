"""clipsel sort."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from clipsel.api.copying import Copier
from clipsel.api.piles import PileReader, check_asking, check_files, reviewing
from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import given_labels, vocabulary_at_hand, word_vectors, words_by_class
from clipsel.errors import InputError
from clipsel.files import StrPath
from clipsel.finding.answers import Answers
from clipsel.finding.pile import spread
from clipsel.log import Progress
from clipsel.render import sorting
from clipsel.render.piles import Outputs
from clipsel.settings import FindOptions, Settings, lists_options, resolve_settings
from clipsel.sort_results import Sorting
from clipsel.sorting.groups import find_groups
from clipsel.sorting.naming import presumed_names
from clipsel.sorting.session import MASK_NEEDS, Session, is_name
from clipsel.sorting.subject import SortingSubject
from clipsel.sources.dataset import Given, open_items
from clipsel.sources.label_files import LabelFile

_SHELF_ROW = 6  # items: one row of the report's grid
_MOST_SHELVES = 40  # they keep a report under 5 MB


@lists_options
def sort(
    *pile: Given,
    labels: Sequence[str] | str = (),
    answers: StrPath | None = None,
    ask: int = 0,
    review: bool | Callable[[str], None] = False,
    port: int | None = None,
    copy_to: StrPath | None = None,
    report: StrPath | None = None,
    output: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[FindOptions],
) -> Sorting:
    """Sort an unlabelled pile into kinds, from the names that a person gives to a few items.

    Args:
        pile: Pictures, folders, tables, files of lines, vector files or [N, D] arrays.
        labels: NAME or NAME=WORDS for kinds to start from. They need not be all.
        answers: A CSV file with the columns item and label, which is any name.
        ask: How many rows to add to that file, for somebody to fill in.
        review: Ask in a web page, and return when it is finished. A function takes its address.
        port: The page's port on 127.0.0.1, for a tunnel. Without it, a free one is taken.
        copy_to: A folder to copy the files into, with a folder for each name.
        report: An HTML gallery to write.
        output: A mask file to write, with which `compare` sorts new items.
        progress: Takes (stage, done, total).
    """
    settings = resolve_settings(options, FindOptions)
    words = _words_by_name(labels, settings)
    if not pile:
        raise InputError("nothing to sort: give a folder, a table or a file of vectors")
    check_asking(answers, ask, review, port)
    if answers is None and not words:
        raise InputError(
            "sort needs names: add --answers answers.csv --review to give them in your browser, "
            "or a --label for each kind"
        )
    adds_answers = bool(ask or review)
    file = None if answers is None else LabelFile(answers, missing_ok=adds_answers)
    if file is not None and file.question:
        raise InputError(
            f"{answers} holds find's answers about '{file.question[0]}': name another file"
        )
    if output is not None and not review and not (file and any(row.label for row in file.rows)):
        raise InputError(f"{MASK_NEEDS}: add --answers answers.csv --review")

    dataset = open_items(pile, settings, ignore=[answers])
    check_files(
        [dataset],
        answers=answers,
        adds_answers=adds_answers,
        output=output,
        report=report,
        copies=copy_to is not None,
    )
    copier = None if copy_to is None else Copier(copy_to, pile)
    if file is not None:
        file.check(dataset)

    with reviewing(review, port) as finished, tempfile.TemporaryFile() as spool:
        space = EmbeddingSpace.of([dataset], settings, progress, embeds=bool(words))
        reader = PileReader(space)
        items, rows = reader.read(dataset, None, spool)
        space.log.begin("Sorting")
        groups = find_groups(rows)
        presumed = {}
        if words:
            vectors = word_vectors(list(words.values()), reader.modality or "image", space)
            presumed = presumed_names(groups, vectors)
        session = Session(Answers(items, rows, file), groups, list(words), presumed)

        vocabulary = None
        if review:
            vocabulary = vocabulary_at_hand(space, reader.modality or "vector")
            space.log.begin("Waiting for the answers in the page")
        subject = SortingSubject(session, vocabulary, wants_mask=output is not None)
        with finished(subject) as last_screen:
            result = session.result(space.log)
            if output is not None:
                result = _with_mask(result, session, space, output)
            if ask:
                result = replace(result, asked=session.answers.ask(session.questions(ask)))
            if copier is not None:
                for item, placed in zip(items, result.answers, strict=True):
                    if placed.answer is not None:
                        copier.copy([item], [placed.answer])
                copier.finish()
            if report is not None:
                from clipsel.api.reports import write_report

                shelves = _shelves(session, result)
                shown = {"result": result, "items": items, "shelves": shelves, "sorting": sorting}
                write_report(report, "sort", **shown)
            outputs = Outputs(answers, copy_to, report, output)
            last_screen += sorting.sorting_ending(result, outputs)
    return result


def _words_by_name(labels: Sequence[str] | str, settings: Settings) -> dict[str, str]:
    given = given_labels(labels, settings)
    names = [label.partition("=")[0].strip() for label in given]
    if not all(map(is_name, names)):
        raise InputError("a --label needs a name, other than skip, which marks an item as unsure")
    if len({name.casefold() for name in names}) < len(names):
        raise InputError("two --label have the same name: give each kind once")
    return words_by_class(given, names, settings)


def _with_mask(
    result: Sorting, session: Session, space: EmbeddingSpace, output: StrPath
) -> Sorting:
    if lack := session.lack_for_mask():
        raise InputError(f"{lack}. Add some first, without -o")
    from clipsel.api.sorting_masks import sorting_mask  # it imports torch

    mask, accuracy = sorting_mask(*session.fitted(), session.answers.items[0].modality, space)
    mask.save(output)
    return replace(result, mask=mask, mask_accuracy=accuracy)


class _Shelf(NamedTuple):
    """What the report shows of one name, or for '' of the items that have none."""

    name: str
    size: int
    rows: dict[str, list[int]]  # by their caption


def _shelves(session: Session, result: Sorting) -> list[_Shelf]:
    names, sorter = session.fitted()
    kinds, _, margins = sorter.guesses
    shelves = []
    for place, (name, size) in enumerate(result.tally.items()):
        own = np.flatnonzero(kinds == names.index(name)) if place < _MOST_SHELVES else kinds[:0]
        own = own[np.argsort(margins[own], kind="stable")]
        least_sure = own[:_SHELF_ROW][~sorter.checked[own[:_SHELF_ROW]]]
        others = spread(own[len(least_sure) :], _SHELF_ROW)[::-1]
        rows = {"From the surest down": others.tolist(), "The least certain": least_sure.tolist()}
        shelves.append(_Shelf(name, size, rows))
    if result.unsorted:
        some = spread(np.flatnonzero(kinds < 0), 2 * _SHELF_ROW)
        shelves.append(_Shelf("", result.unsorted, {"Some of them": some.tolist()}))
    return shelves
