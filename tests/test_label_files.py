"""Suspects and answers files: nothing typed is lost, and no label reaches another item."""

import csv
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clipsel
from clipsel.decoding.texts import tidy
from clipsel.errors import InputError
from clipsel.items import Item
from clipsel.settings import Settings
from clipsel.sources.dataset import open_items
from clipsel.sources.label_files import LabelFile
from tests import released_piles
from tests.helpers import ROOT, cloud
from tests.reading import examples, files, items, queries, rows

RELEASED = ROOT / "tests/released"
CHOICES = {"y": "yes", "yes": "yes", "no": "no", "skip": "skip"}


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
    file = new()
    items = texts("one", "two")
    file.add(items[:1], [""])
    Path("a.csv").write_bytes(Path("a.csv").read_bytes().replace(b":0,,", b":0,yes,"))
    file.add(items, ["", ""])
    assert labels(items) == {0: "yes", 1: ""}


def test_an_item_that_has_changed_is_noticed():
    Path("p.png").write_bytes(b"one picture")
    items = [*texts("one"), Item("p.png", "", "image", "p.png"), Item("v.npy:0", "", "vector")]
    vectors = cloud(0, 3)
    new().add(items, "abc", vectors)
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


def by_name(path, *sources):
    """Return the labels that a file gives to the items of these sources, by their names now."""
    dataset = queries(*sources)
    if dataset.origins:
        batch = clipsel.embed(*sources).batch
        found = batch.items
        vectors = batch.vectors
    else:
        found = items(dataset)
        vectors = None
    matched = LabelFile(path).match(found, vectors)
    return {found[place].name: row.label for place, row in matched.items()}


@pytest.fixture(params=["released", "today"])
def answered(request):
    """Six photos, of which the first three are answered yes in a.csv."""
    released_piles.write_pictures()
    if request.param == "released":
        shutil.copy(RELEASED / "answers-1-pictures.csv", "a.csv")
    else:
        new().add(items(queries("photos")), ["yes"] * 3 + ["no"] * 3)
    return {f"{number}.ppm": "yes" if number < 3 else "no" for number in range(6)}


def test_answers_outlive_another_spelling_and_a_moved_pile(answered, caplog):
    for pile in ("photos", "./photos", str(Path("photos").absolute())):
        assert by_name("a.csv", pile) == {f"{pile}/{name}": each for name, each in answered.items()}
    Path("photos").rename("moved")
    assert by_name("a.csv", "moved") == {f"moved/{name}": each for name, each in answered.items()}
    assert not caplog.text


def test_answers_follow_renamed_files_and_leave_changed_ones(answered, caplog):
    Path("photos/0.ppm").rename("photos/swap")
    Path("photos/5.ppm").rename("photos/0.ppm")
    Path("photos/swap").rename("photos/5.ppm")
    Path("photos/1.ppm").unlink()
    Path("photos/2.ppm").write_bytes(b"another picture")
    assert by_name("a.csv", "photos") == {
        "photos/0.ppm": "no",
        "photos/3.ppm": "no",
        "photos/4.ppm": "no",
        "photos/5.ppm": "yes",
    }
    [note] = caplog.messages
    assert "no item is named 'photos/1.ppm' (row 3)" in note
    assert "'photos/2.ppm' (row 4) is no longer" in note


def test_a_file_for_another_pile_is_refused_before_embedding(answered):
    files("other/1.png")
    LabelFile("a.csv").check(queries("./photos"))
    with pytest.raises(InputError, match=r"6 row.* give the sources"):
        LabelFile("a.csv").check(queries("other"))


def test_rows_without_a_key_count_from_here_or_from_their_file():
    files("set/cat/1.png", "set/dog/1.png")
    Path("set/a.csv").write_text("item,label\nset/cat/1.png,a\ndog/1.png,b\nbird/1.png,c\n")
    assert by_name("set/a.csv", "./set") == {"./set/cat/1.png": "a", "./set/dog/1.png": "b"}


@given(st.permutations(range(8)), st.permutations(range(8)), st.integers(1, 8))
def test_no_order_of_rows_or_items_changes_a_label(row_order, item_order, kept):
    vectors = cloud(0, 8)
    stored = [Item(f"v.npy:{number}", "", "vector") for number in range(8)]
    new().add([stored[row] for row in row_order], list(map(str, row_order)), vectors[row_order])
    found = labels(stored[:kept], vectors[item_order[:kept]])
    assert list(found.items()) == list(enumerate(map(str, item_order[:kept])))


def test_each_copy_keeps_its_own_row():
    files("set/cat/1.png", "set/dog/1.png")
    new().add(items(queries("set")), ["a", "b"])
    Path("set").rename("new")
    assert by_name("a.csv", "new") == {"new/cat/1.png": "a", "new/dog/1.png": "b"}
    Path("new").rename("set")
    Path("set/cat/1.png").unlink()
    assert by_name("a.csv", "set") == {"set/dog/1.png": "b"}


def test_an_uncorrected_suspect_does_not_undo_a_move_to_another_class():
    for number, path in enumerate(["cat/1", "cat/2", "cat/3", "dog/4"]):
        files(f"set/{path}.png")
        Path(f"set/{path}.png").write_text(str(number))
    new().add(items(queries("set"))[:2], ["cat", "dog"])
    Path("set/cat/1.png").rename("set/dog/1.png")
    Path("set").rename("new")
    training, _ = examples("new", relabel="a.csv")
    assert [item.label for item in items(training)] == ["dog", "cat", "dog", "dog"]


def test_two_sources_with_the_same_ids_can_be_answered():
    for label, name in enumerate(["jan", "feb"]):
        np.savez(name, embeddings=cloud(label), id=range(60))
    batch = clipsel.embed("jan.npz", "feb.npz").batch
    for place, label in ((3, "yes"), (63, "no")):
        one = batch.take([place])
        assert LabelFile("a.csv", missing_ok=True).add(one.items, [label], one.vectors) == [0]
    assert labels(batch.items, batch.vectors) == {3: "yes", 63: "no"}


@pytest.mark.parametrize(("name", "source"), [("vectors", "pile.npy"), ("ids", "ids.npz")])
def test_released_answers_about_vectors_open_whole(name, source, caplog):
    released_piles.write_vectors()
    path = RELEASED / f"answers-1-{name}.csv"
    with open(path, encoding="utf-8-sig") as file:
        written = {row["item"]: row["label"] for row in csv.DictReader(file)}
    assert len(written) == 30
    assert by_name(path, source) == written
    assert not caplog.text


def test_released_answers_follow_their_vectors():
    np.save("turned.npy", released_piles.write_vectors()[::-1])
    found = by_name(RELEASED / "answers-1-vectors.csv", "turned.npy")
    assert len(found) == 30
    for name, label in found.items():
        assert (label == "yes") == (int(name.partition(":")[2]) >= 100)


def test_released_suspects_open_whole():
    released_piles.write_vectors()
    training, _ = examples("./a.npy", "b.npy", relabel=RELEASED / "suspects-1.csv")
    assert [item.label for item in items(training)] == ["a"] * 20 + ["b"] * 100


def split_at_semicolons_too(path):
    """Save a file as LibreOffice does after its default import."""
    content = Path(path).read_text("utf-8-sig")
    outside_quotes = re.sub(r'("[^"]*")|;', lambda found: found[1] or ",", content)
    cells = list(csv.reader(outside_quotes.splitlines()))
    width = max(map(len, cells))
    with open("a.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(row + [""] * (width - len(row)) for row in cells)


def test_texts_with_semicolons_survive_libreoffice(caplog):
    released_piles.write_texts()
    lines = texts(*released_piles.TEXTS)
    expected = dict(enumerate(["yes"] * 2 + ["no"] * 5))
    shutil.copy(RELEASED / "answers-1-texts.csv", "a.csv")
    assert labels(lines) == expected
    split_at_semicolons_too("a.csv")
    assert labels(lines) == expected

    LabelFile("b.csv", missing_ok=True, question=["a; b"]).add(lines, list(expected.values()))
    split_at_semicolons_too("b.csv")
    assert labels(lines) == expected
    assert LabelFile("a.csv").question == ["a; b"]
    assert not caplog.text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_gets_advice_that_applies(encoding):
    Path("a.csv").write_text("item,label,note\nt.csv:0,yes,gr\u00f6\u00dfer\n", encoding)
    with pytest.raises(InputError, match=r"save it as CSV UTF-8$"):
        LabelFile("a.csv")


def test_a_file_knows_its_question():
    LabelFile("a.csv", missing_ok=True, question=["a can", "a tin"]).add(texts("one"), ["yes"])
    assert LabelFile("a.csv").question == ["a can", "a tin"]
    assert LabelFile("a.csv", question=["metal", "A  Tin"]).rows
    with pytest.raises(InputError, match="about 'a can', not 'a cardboard box'"):
        LabelFile("a.csv", question=["a cardboard box"])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("t.csv:0,maybe,", "'maybe' is no answer. Write yes, no or skip"),
        ("t.csv:0,Y,same\nt.csv:1,no,same", "row 3 .* copy.* row 2 has the other answer"),
    ],
)
def test_bad_answers_are_refused_without_the_items(body, words):
    Path("a.csv").write_text(f"item,label,text\n{body}\n")
    with pytest.raises(InputError, match=words):
        LabelFile("a.csv", choices=CHOICES)


@pytest.mark.parametrize("body", ["t.csv:0,yes\nt.csv:0,", "t.csv:0,\nt.csv:0,yes"])
def test_a_blank_row_erases_no_typed_answer(body):
    Path("a.csv").write_text(f"item,label\n{body}\n")
    assert labels(texts("one")) == {0: "yes"}


def test_runs_at_once_each_say_what_they_added():
    lines = texts(*(f"line {number}" for number in range(40)))

    def run(start):
        file = LabelFile("a.csv", missing_ok=True)
        places = [*range(start, 40), *range(start)]
        return [place for place in places if file.add([lines[place]], [""])]

    with ThreadPoolExecutor(3) as pool:
        added = [place for places in pool.map(run, (0, 10, 20)) for place in places]
    assert sorted(added) == list(range(40))
    assert len(LabelFile("a.csv").rows) == 40


def test_a_save_replaces_only_what_was_seen():
    lines = texts("one", "two", "three", "four")
    stale = new()
    Path("a.csv").write_text("item,label\nt.csv:0,yes\nt.csv:1,yes\nt.csv:2,no\n")
    assert stale.save(lines, ["no"] * 4, seen=["", "yes", "", ""]) == {0: "yes"}
    assert labels(lines) == {0: "yes", 1: "no", 2: "no", 3: "no"}


def test_a_file_that_has_vanished_is_not_begun_anew():
    file = new()
    file.add(texts("one"), ["yes"])
    Path("a.csv").rename("b.csv")
    with pytest.raises(InputError, match="moved or deleted"):
        file.save(texts("one"), ["no"], seen=["yes"])
    assert not Path("a.csv").exists()


def test_a_file_of_answers_is_no_part_of_the_pile_it_lies_in():
    Path("pile").mkdir()
    Path("pile/t.csv").write_text("text\none\ntwo\n")
    pile = items(queries("pile"))
    LabelFile("pile/cats.csv", missing_ok=True, question=["cat"]).add(pile, ["yes", "no"])
    assert items(queries("pile")) == pile
    new("pile/a.csv").add(pile, ["yes", "no"])
    assert items(open_items(["pile"], Settings(), ignore=["./pile/a.csv"])) == pile


def test_a_lost_item_costs_one_pass_over_the_pile_and_a_move_none():
    vectors = cloud(0, 50)
    fetched = []

    def fetch(places):
        fetched.extend(places)
        return vectors[places]

    def pile(folder, count):
        return [Item(f"{folder}/v.npy:{number}", "", "vector") for number in range(count)]

    file = new()
    file.add(pile("old", 50)[48:], ["yes", "no"], vectors[48:])
    assert list(file.match(pile("new", 50), fetch)) == fetched == [48, 49]
    fetched.clear()
    shorter = pile("new", 49)
    for _ in range(3):
        assert list(file.match(shorter, fetch)) == [48]
    assert fetched == [48, *range(49)]
