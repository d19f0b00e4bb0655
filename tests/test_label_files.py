"""Suspects and answers files: nothing typed is lost, and no label reaches another item."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clipsel.decoding.texts import tidy
from clipsel.errors import InputError
from clipsel.items import Item
from clipsel.sources.label_files import LabelFile
from tests.helpers import cloud
from tests.reading import examples, files, items, queries, rows


def texts(*lines):
    return [Item(f"t.csv:{n}", "", "text", text=line) for n, line in enumerate(lines)]


def new(path="a.csv"):
    Path(path).unlink(missing_ok=True)
    return LabelFile(path, missing_ok=True)


def labels(items, vectors=None):
    return {place: row.label for place, row in LabelFile("a.csv").match(items, vectors).items()}


def through_a_spreadsheet(path):
    """Formulas, numbers, dates and truth values change; the file gets semicolons and CRLF."""

    def shown(cell):
        if cell[:1] in tuple("=+-@"):
            return "#NAME?"
        if re.fullmatch(r"\d+[/-]\d+|(?i:may) \d+", cell):
            return "02-Jan"
        if re.fullmatch(r"\d+(\.\d*)?([eE]\d\d?)?", cell):
            return f"{float(cell):.11g}"
        return cell.upper() if cell.lower() in ("true", "false") else cell

    with open(path, encoding="utf-8-sig", newline="") as file:
        rows = [list(map(shown, row)) for row in csv.reader(file)]
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows)


AWKWARD = ["007", "12.50", "1/2", "May 4", "1e5", "true", "=1+1;@y", "-1", "12345678901234567"]


@given(st.lists(st.sampled_from(AWKWARD) | st.text().map(tidy).filter(bool), min_size=1))
def test_names_and_texts_survive_a_spreadsheet(lines):
    items = [Item(line, "", "text", text=line) for line in dict.fromkeys(lines)]
    wanted = [AWKWARD[n % len(AWKWARD)] for n in range(len(items))]
    new().add(items, wanted)
    through_a_spreadsheet("a.csv")
    assert labels(items) == dict(enumerate(wanted))


def test_adding_keeps_all_that_was_typed():
    typed = 'Round 1;\nnote;Label;Item\n"ask; Kim";yes;t.csv:1\n;;\nhard;;t.csv:0\n'
    Path("a.csv").write_text(typed)
    items = texts("one", "two", "three")
    assert LabelFile("a.csv").add(items, ["no"] * 3, columns={"p": [0.1, 0.2, 0.3]}) == [2]
    assert Path("a.csv").read_text("utf-8-sig") == (
        'Round 1;\nnote;Label;Item;p;text\n"ask; Kim";yes;t.csv:1;;\n;;\nhard;;t.csv:0;;\n'
        ";no;t.csv:2;0.3;three\n"
    )
    assert LabelFile("a.csv").save(items[:1], ["no"], [""]) == {}
    assert labels(items) == {0: "no", 1: "yes", 2: "no"}


def test_what_is_typed_while_the_file_is_open_stays():
    file, items = new(), texts("one", "two")
    file.add(items[:1], [""])
    Path("a.csv").write_bytes(Path("a.csv").read_bytes().replace(b":0,,", b":0,yes,"))
    file.add(items, ["", ""])
    assert labels(items) == {0: "yes", 1: ""}


def test_an_item_that_has_changed_is_noticed():
    Path("p.png").write_bytes(b"one picture")
    items = [*texts("one"), Item("p.png", "", "image", "p.png"), Item("v.npy:0", "", "vector")]
    new().add(items, "abc", vectors := cloud(0, 3))
    assert labels(items, vectors * 1.5) == {0: "a", 1: "b", 2: "c"}
    exported = [Item(item.name, "", item.modality) for item in items]
    assert labels(exported, vectors) == {0: "a", 1: "b", 2: "c"}
    assert labels([*texts("two"), *items[1:]], vectors) == {1: "b", 2: "c"}
    assert labels(items, vectors[::-1]) == {0: "a", 1: "b"}
    Path("p.png").write_bytes(b"another one")
    assert labels(items, vectors) == {0: "a", 2: "c"}


def test_a_name_of_two_items_is_refused_unless_the_text_decides():
    Path("a.csv").write_text("item,label,text\n7,yes,two\n")
    assert labels([Item("7", "", "text", text=text) for text in ("one", "two")]) == {1: "yes"}
    with pytest.raises(InputError, match="2 items are named '7'"):
        labels([Item("7", "", "vector")] * 2, cloud(0, 2))


def test_another_kind_of_file_is_not_written_to():
    Path("a.csv").write_text("id,text\n1,mine\n")
    with pytest.raises(InputError, match="needs the columns item and label"):
        LabelFile("a.csv", missing_ok=True)


def test_a_label_file_is_a_source_of_its_texts_or_its_pictures():
    new().add(texts("=1+1", "007"), "ab")
    assert rows(examples("a.csv")[0]) == [("=1+1", "a"), ("007", "b")]
    files("pile/1.png", "pile/2.png", "out/x")
    new("out/a.csv").add(items(queries("pile")), "ab")
    assert [item.path for item in items(examples("out/a.csv")[0])] == ["pile/1.png", "pile/2.png"]


def test_corrections_stay_when_suspects_are_written_again(cli):
    np.save("a.npy", np.concatenate([cloud(0, gap=3), cloud(1, 3, gap=3, seed=1)]))
    np.save("b.npy", cloud(1, gap=3))
    score = "score", "a.npy", "b.npy", "--suspects", "a.csv", "--json"
    assert cli(*score).json["overall"][0]["counts"] == [63, 60]
    corrected = Path("a.csv").read_text().replace("a.npy:60,a,", "a.npy:60,b,")
    Path("a.csv").write_text(corrected)
    assert cli(*score).code == 0
    assert Path("a.csv").read_text() == corrected
    assert cli(*score, "--relabel", "a.csv").json["overall"][0]["counts"] == [62, 61]

    Path("more.csv").write_text("item,label\nb.npy:0,\n")
    both = "--relabel", "a.csv", "--relabel", "more.csv"
    assert cli(*score, *both).json["overall"][0]["counts"] == [62, 60]
    Path("more.csv").write_text("item,label\na.npy:60,a\n")
    assert cli(*score, *both).refused("row 2 of more.csv", "another label")
    np.save("a.npy", np.load("a.npy")[::-1])
    assert cli(*score, "--relabel", "a.csv").json["overall"][0]["counts"] == [62, 61]


def test_ids_that_two_files_share_relabel_nothing(cli):
    for label, name in enumerate("ab"):
        np.savez(name, embeddings=cloud(label), id=range(60))
    Path("a.csv").write_text("item,label\n3,a\n")
    assert cli("score", "a.npz", "b.npz", "--relabel", "a.csv").refused("2 items are named '3'")


def test_a_note_and_decomposed_accents_change_nothing():
    Path("a.csv").write_text("item,label,text\n,,checked on Monday\nt.csv:0,yes,cafe\u0301\n")
    assert labels(texts("café")) == {0: "yes"}
