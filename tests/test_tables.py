"""CSV, TSV, JSON Lines and Parquet, as people and programs save them."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clipsel
from clipsel.log import RunLog
from clipsel.settings import Settings
from clipsel.sources.splits import open_labelled
from tests.reading import examples, files, items, labels, queries, rows, save, skips, write

ROWS = [
    ("Where, and when?", "007"),
    ('say "no"; café', "NA"),
    ("two lines", "None"),
    ("12.50", "7"),
]
BODY = '"Where, and when?",007\n"say ""no""; café",NA\n"two\nlines",None\n12.50,7\n'


@pytest.fixture(params=[".csv", ".tsv", ".jsonl", ".parquet"])
def suffix(request):
    return request.param


def test_texts_labels_and_groups(suffix):
    path = save(f"t{suffix}", ["id", "Text", "category", "group"], [(1, *r, "g") for r in ROWS])
    train, test = examples(path)
    assert rows(train) == rows(queries(path)) == ROWS
    assert test is None
    assert [(i.name, i.group) for i in items(train)] == [(f"{path}:{n}", "g") for n in range(4)]
    assert train.listed_counts() == {"text": dict.fromkeys(["007", "NA", "None", "7"], 1)}


def test_columns_can_be_named(cli, suffix):
    path = save(f"t{suffix}", ["key", "body", "group", "who"], [(r[0], *r, "u") for r in ROWS])
    assert cli("score", path).refused("[key, body, group, who]", "--text-column")
    assert cli("score", path, "--text-column", "x").refused("no column 'x'", "key, body")
    assert cli("score", path, "--text-column", "body").refused("[key, body,", "--label-column")
    named = {"text_column": "body", "label_column": "group", "id_column": "key"}
    assert [(i.name, i.label, i.group) for i in items(examples(path, **named)[0])] == [
        (*row, None) for row in ROWS
    ]
    assert {item.group for item in items(examples(path, **named, group_column="who")[0])} == {"u"}


def test_queries_need_not_have_the_examples_label_column(cli):
    save("q.csv", ["text"], [["a, b"]])
    assert rows(queries("q.csv", label_column="kind")) == [("a, b", "q")]
    assert cli("score", "q.csv", "--label-column", "kind").refused("no column 'kind'")


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("text,path,label", "--text-column or --path-column"),
        ("question,review,label", "--text-column or --path-column"),
        ("text,class,category", "--label-column"),
        ("path,breed,age", "--label-column"),
        ("text,label,label", "two columns named 'label'"),
    ],
)
def test_an_ambiguous_header_is_no_guess(cli, header, words):
    write("t.csv", f"{header}\na/1.png,b,c\nd/1.png,e,f\n")
    assert cli("score", "t.csv").refused(words)


@pytest.mark.parametrize(
    "text",
    [
        "\ufefftext,label\r\n" + BODY.replace("\n", "\r\n"),
        "text,label\r" + BODY.replace("\n", "\r"),
        "Messages,\nExported,2024\n,\n Text , LABEL \n\n" + BODY + ",\n \n",
        "sep=;\ntext;label\n"
        'Where, and when?;007\n"say ""no""; café";NA\n"two\nlines";None\n12.50; 7 \n;\n',
        "text,label,,\n" + BODY.replace("007\n", "007,,,\ntext,label,,\n"),
        'text\tlabel\nWhere, and when?\t007\nsay "no"; café\tNA\ntwo lines\tNone\n12.50\t7',
    ],
)
def test_a_table_as_a_spreadsheet_saves_it(text):
    write("t.csv", text)
    train, _ = examples("t.csv")
    assert rows(train) == ROWS
    assert not skips(train)


def test_quotes_in_a_tsv_that_has_no_quoting_swallow_nothing():
    write("t.tsv", 'text\tlabel\n"so it starts\ta\nand ends" here\tb\n')
    assert rows(examples("t.tsv")[0]) == [('"so it starts', "a"), ('and ends" here', "b")]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.csv", b"text,label\na,b\nc, d,e\n", "row 3 of t.csv has 3 cells"),
        ("t.csv", b'label,text\na,b\nc,"d\ne,f\n', "row 3 of t.csv has a stray or unclosed quote"),
        ("t.csv", "text,label\ncafé,a".encode("cp1252"), "not UTF-8"),
        ("t.csv", "text,label\na,b".encode("utf-16-le"), "not UTF-8"),
        ("t.csv", b"", "is empty"),
        ("t.jsonl", b"", "is empty"),
        ("t.csv", b"text,label\n", "holds no items"),
        ("t.jsonl", b'{"text": "a", "label": 1}\n\n[1]', "line 3 of t.jsonl is not one JSON"),
        (
            "t.jsonl",
            b'{"text": "a", "label": [[1], [2]]}',
            "'label' in t.jsonl holds several",
        ),
    ],
)
def test_a_broken_table_names_the_cause(cli, name, content, words):
    Path(name).write_bytes(content)
    assert cli("score", name).refused(words)


def test_rows_without_a_label_or_a_text_are_listed(suffix):
    path = save(f"t{suffix}", ["text", "label"], [("a", 1), ("b", None), (" ", 1), ("d", 2)])
    train, _ = examples(path)
    assert rows(train) == [("a", "1"), ("d", "2")]
    assert skips(train) == {f"{path}:1": "has no label", f"{path}:2": "holds no text"}
    assert rows(queries(path)) == [("a", "1"), ("b", ""), ("d", "2")]


def test_labels_that_are_spelled_alike_are_pointed_out(caplog):
    save("t.csv", ["text", "label"], [("x", label) for label in ("cat", "a", "A", "Cat.", "dog")])
    assert len(examples("t.csv")[0].classes) == 5
    assert "spelled alike: cat, Cat.." in caplog.text


def test_many_unlabelled_rows_are_counted():
    save("t.csv", ["text", "label"], [*ROWS, *[("a", "")] * 1500])
    found = skips(examples("t.csv")[0])
    assert len(found) == 1001
    assert found["t.csv"] == "500 more items without a label"


def test_paths_count_from_the_tables_folder(cli, suffix):
    files("set/img/a.png", "b.png", "set/c.txt")
    paths = ["img/a.png", str(Path("b.png").absolute()), "c.txt", "b.png", "file:///c.png", ""]
    path = save(f"set/t{suffix}", ["image", "label"], list(zip(paths, "abaabb", strict=True)))
    train, _ = examples(path)
    assert [(item.path, item.modality) for item in items(train)] == [
        ("set/img/a.png", "image"),
        (paths[1], "image"),
        ("set/c.txt", "text"),
    ]
    assert skips(train) == {
        "set/b.png": "No such file or directory",
        "file:///c.png": "an address, which is never fetched: download it first",
        f"{path}:5": "holds no picture",
    }
    assert cli("score", path, "--report", "set/img/a.png").refused("also an input")


def test_split_files_and_a_split_column(suffix):
    save(f"set/train{suffix}", ["text", "label"], ROWS[:2])
    save(f"set/Test{suffix}", ["text", "label"], ROWS[2:])
    write("set/README.md", "About")
    splits = ["train", "Train 2", "Test set", "EVAL"]
    save(
        f"t{suffix}",
        ["text", "label", "split"],
        [(*r, s) for r, s in zip(ROWS, splits, strict=True)],
    )
    for given in (["set"], [f"set/Test{suffix}", f"set/train{suffix}"], [f"t{suffix}"]):
        assert list(map(rows, examples(*given))) == [ROWS[:2], ROWS[2:]]
        assert rows(open_labelled(given, Settings())) == ROWS[2:]


def test_several_tables_keep_their_labels_or_are_the_classes():
    save("set/jan.csv", ["text", "label"], ROWS[:2])
    save("set/feb.csv", ["text", "label"], ROWS[2:])
    assert rows(examples("set/jan.csv", "set/feb.csv")[0]) == ROWS
    assert sorted(rows(examples("set")[0])) == sorted(ROWS)
    assert examples({"x": "set/jan.csv", "y": "set/feb.csv"})[0].classes == ["x", "y"]
    save("bare/ham.csv", ["text"], [["a"]])
    save("bare/spam.csv", ["text"], [["b"]])
    assert rows(examples("bare")[0]) == [("a", "ham"), ("b", "spam")]


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_a_metadata_file_labels_its_folder(name):
    for split in ("train", "test"):
        files(*(f"set/{split}/{path}" for path in ("1.png", "more/2.png", "3.png")))
        cells = [("1.png", "a caption", "cat"), ("./more/2.png", "another", "dog")]
        save(f"set/{split}/{name}", ["file_name", "text", "label"], cells)
    train, test = examples("set")
    assert labels(train) == {"set/train/1.png": "cat", "set/train/./more/2.png": "dog"}
    assert list(labels(test).values()) == ["cat", "dog"]
    assert skips(train) == {"set/train/3.png": "in no class's folder"}
    assert len(items(queries("set"))) == 6


def test_metadata_of_captions_leaves_the_labels_to_the_folders():
    files("set/cat/1.png", "set/dog/1.png")
    save("set/metadata.csv", ["file_name", "text"], [("cat/1.png", "a"), ("dog/1.png", "b")])
    assert labels(examples("set")[0]) == {"set/cat/1.png": "cat", "set/dog/1.png": "dog"}


def test_a_hugging_face_repository(tiny, folders):
    paths = [folder / "00.png" for folder in folders]
    features = {"label": {"names": ["red", "blue"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pictures = [{"bytes": path.read_bytes(), "path": "x.png"} for path in paths]
    pictures.append({"bytes": None, "path": str(paths[0].absolute())})
    write("repo/README.md", "About")
    Path("repo/data").mkdir()
    shards = {"train-00000-of-00002": [0, 1, 0], "train-00001-of-00002": [0, 1, -1]}
    for name, codes in (shards | {"test-00000-of-00001": [1, 1, 1]}).items():
        table = {"image": pictures, "text": ["a"] * 3, "box": [[0.5]] * 3, "label": codes}
        pq.write_table(pa.table(table, metadata=metadata), f"repo/data/{name}.parquet")
    train, test = examples("repo")
    assert [item.label for item in items(train)] == ["red", "blue", "red", "red", "blue"]
    assert test.listed_counts() == {"image": {"blue": 3}}
    expected = clipsel.embed(*paths, model=tiny).batch.vectors[[0, 1, 0] * 3]
    assert np.array_equal(clipsel.embed("repo", model=tiny).batch.vectors, expected)


def test_a_table_streams_with_progress(suffix, monkeypatch):
    monkeypatch.setattr("clipsel.sources.tables.CHUNK_ROWS", 200)

    def peak(count):
        path = save(f"t{suffix}", ["text", "label"], [(f"row {n}", n % 7) for n in range(count)])
        seen = []
        log = RunLog(lambda _, done, total: seen.append((done, total)))
        tracemalloc.start()
        for chunk in examples(path)[0].chunks(256, log):
            log.advance("Embedding", len(chunk))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (seen[0], seen[-1]) == ((256, count), (count, count))
        return size

    small = peak(2000)
    assert peak(20_000) < 1.5 * small


@pytest.mark.parametrize("line", ["{}\t{}\n", "{1}\t{0}\n"])
def test_a_quote_that_a_later_row_closes_swallows_nothing(line):
    cells = [('"We got wet.', "a"), ("between", "b"), ('my 27"', "a")]
    write("t.tsv", "".join(line.format(*row) for row in [("text", "label"), *cells]))
    assert rows(examples("t.tsv")[0]) == cells


@pytest.mark.parametrize("name", ["t.tsv", "t.txt", "Collection"])
def test_a_number_names_a_column_of_a_table_without_a_header(cli, name):
    write(name, "question\tWhy, though?\nreview\tFine\nquestion\tWhen?\n")
    expected = [("Why, though?", "question"), ("Fine", "review"), ("When?", "question")]
    assert rows(examples(name, label_column="1")[0]) == expected
    assert rows(examples(name, label_column="1", text_column="2")[0]) == expected
    assert cli("score", name, "--label-column", 3).refused("no column '3'")


def test_a_header_is_no_row_when_columns_are_numbered():
    write("t.csv", "text,label,tone\na,x,mild\nb,x,harsh\n")
    assert rows(examples("t.csv", label_column="3")[0]) == [("a", "mild"), ("b", "harsh")]


def test_the_first_error_names_all_the_flags_that_are_needed(cli):
    Path("t.csv").write_text("v1,v2,,\nham,£5,,\nspam,café,,\n", "cp1252")
    assert cli("score", "t.csv").refused("--text-column", "--label-column", "--encoding", "from 1")
    named = {"text_column": "v2", "label_column": "v1", "encoding": "cp1252"}
    assert rows(examples("t.csv", **named)[0]) == [("£5", "ham"), ("café", "spam")]
    assert cli("score", "t.csv", "--encoding", "rot13").refused("rot13 is unknown")
    files("set/1.md")
    with pytest.raises(clipsel.InputError, match="rot13 is unknown"):
        items(queries("set", encoding="rot13"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_holds_for_lines_lists_and_documents(encoding):
    Path("set").mkdir()
    Path("set/café.txt").write_text("crème\nbrûlée", encoding)
    Path("list.txt").write_text("set/café.txt thé", encoding)
    assert [text for text, _ in rows(queries("set/café.txt", encoding=encoding))] == [
        "crème",
        "brûlée",
    ]
    assert rows(queries("set", encoding=encoding)) == [("crème brûlée", "set")]
    assert rows(queries("list.txt", encoding=encoding)) == [("crème brûlée", "thé")]


@pytest.mark.parametrize("gap", ["  ", "\t", ","])
def test_more_columns_after_a_path_are_no_mixed_labels(cli, gap):
    files("1.png", "2.png")
    write("list.txt", "1.png|sea lion|mono\n2.png|cat|poly\n".replace("|", gap))
    assert cli("score", "list.txt").refused("[1, 2, 3]", "--label-column")
    assert examples("list.txt", label_column="2")[0].classes == ["sea lion", "cat"]
    assert examples("list.txt", label_column="3")[0].classes == ["mono", "poly"]


def test_mixtures_are_pointed_out(caplog):
    save("t.csv", ["text", "label"], [("x", label) for label in ("dog", "hot dog", "cat")])
    assert examples("t.csv")
    assert not caplog.text
    save("t.csv", ["text", "label"], [("x", label) for label in ("a", "b", "a;b", "b indoor")])
    assert examples("t.csv")
    assert "a class of its own: 'a;b', 'b indoor'" in caplog.text


def test_columns_of_0_and_1_are_one_label_only_if_no_row_has_two(cli):
    write("t.csv", "text, cat, dog\na, 1, 0\nb, 0, 1\nc, 0, 0\n")
    assert rows(queries("t.csv")) == [("a", "cat"), ("b", "dog"), ("c", "")]
    write("t.csv", "text, cat, dog\na, 1, 0\nb, 0, 1\nc, 1, 1\n")
    assert cli("score", "t.csv", "--tags", "").refused("--label-column")
    assert cli("explain", "t.csv").refused("are tags")
    assert rows(examples("t.csv", label_column="dog")[0]) == [("a", "0"), ("b", "1"), ("c", "1")]


def test_a_key_that_appears_late_is_refused_if_it_matters(cli):
    lines = [json.dumps({"text": "a", "label": n % 2}) for n in range(1001)]
    write("t.jsonl", "\n".join([*lines, '{"text": "b", "label": 1, "note": "fine"}']))
    assert len(rows(examples("t.jsonl")[0])) == 1002
    write("t.jsonl", "\n".join([*lines, '{"text": "b", "label": 1, "split": "test"}']))
    assert cli("score", "t.jsonl").refused("'split' first appears in line 1002")


def test_floats_beside_texts_are_not_taken_for_vectors(cli):
    save("t.parquet", ["text", "label", "scores"], [("a", 0, [0.9, 0.1]), ("b", 1, [0.2, 0.8])])
    assert cli("score", "t.parquet").refused("--vector-column, --text-column or --path-column")
    assert rows(examples("t.parquet", text_column="text")[0]) == [("a", "0"), ("b", "1")]
    assert examples("t.parquet", vector_column="scores")[0].origins[0].width == 2


def test_pictures_as_binary_views(folders):
    picture = (folders[0] / "00.png").read_bytes()
    pq.write_table(pa.table({"photo": pa.array([picture], pa.binary_view())}), "t.parquet")
    assert [item.picture for item in items(queries("t.parquet"))] == [picture]


def test_without_names_the_delimiter_is_the_one_that_parts_every_row_alike():
    write("t.tsv", "a;Why, though?\nb;Fine\n")
    assert rows(examples("t.tsv", label_column="1")[0]) == [("Why, though?", "a"), ("Fine", "b")]


@pytest.mark.parametrize(("text", "label"), [("a\tx\t\nb\ty\t\n", "x"), ("a\t\nb\ty\n", "")])
def test_an_empty_last_cell_of_a_table_without_a_header(text, label):
    write("t.tsv", text)
    assert rows(queries("t.tsv", label_column="2")) == [("a", label), ("b", "y")]


def test_a_parquet_struct_is_no_label(cli):
    save("t.parquet", ["text", "label"], [("a", {"name": "x"})])
    assert cli("score", "t.parquet").refused("'label' of t.parquet holds several values")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", 'text\none\n""\ntwo\n\nthree\n'),
        ("t.csv", "Title,\ntext,note\none,\n,\ntwo,\ntext,note\nthree,\n"),
        ("t.jsonl", '{"text": "one"}\n\n{"text": "two"}\n\n{"text": "three"}\n'),
    ],
)
def test_rows_after_an_empty_one_keep_their_numbers(name, text):
    write(name, text)
    found = {item.name: item.text for item in items(queries(name))}
    assert found == {f"{name}:0": "one", f"{name}:2": "two", f"{name}:4": "three"}


def test_labels_in_two_unicode_forms_are_one_class(caplog):
    composed = "H\u00fcndchen"
    decomposed = "Hu\u0308ndchen"
    save("t.csv", ["text", "label"], [("a", composed), ("b", decomposed), ("c", "cat")])
    assert rows(examples("t.csv")[0]) == [("a", composed), ("b", composed), ("c", "cat")]
    files(f"set/train/{decomposed}/1.png", "set/train/cat/1.png")
    files(f"set/test/{composed}/1.png", "set/test/cat/1.png")
    assert [side.classes for side in examples("set")] == [[composed, "cat"]] * 2
    assert not caplog.text
    write("fixes.csv", f"item,label\nt.csv:0,{decomposed}\n")
    assert examples("t.csv", relabel="fixes.csv")[0].classes == [composed, "cat"]


@pytest.mark.parametrize("start", ["/data/img/", "C:/Users/me/img/", "/data/local-files/?d=img/"])
def test_the_absolute_paths_of_another_machine_are_found_below_the_table(start):
    files("set/img/cat/1.png", "set/img/dog/1.png", "set/img/dog/2.png", "set/moved/3.png")
    listed = ["cat/1.png", "dog/1.png", "cat/2.png", "dog/2.png", "cat/3.png"]
    separator = "\\" if start.startswith("C:") else "/"
    cells = [((start + path).replace("/", separator), path[:3]) for path in listed]
    training, _ = examples(save("set/export.csv", ["image", "label"], cells))
    assert labels(training) == {
        "set/img/cat/1.png": "cat",
        "set/img/dog/1.png": "dog",
        "set/img/dog/2.png": "dog",
        "set/moved/3.png": "cat",
    }
    assert [name[-9:] for name in skips(training)] == ["cat/2.png"]


def test_a_binary_hash_is_no_picture(folders):
    save("t.parquet", ["text", "label", "hash"], [(*row, bytes(range(16))) for row in ROWS])
    assert rows(examples("t.parquet")[0]) == ROWS
    picture = (folders[0] / "00.png").read_bytes()
    save("t.parquet", ["text", "hash", "photo"], [("a caption", bytes(range(16)), picture)])
    assert [item.picture for item in items(queries("t.parquet"))] == [picture]


@pytest.mark.parametrize("row", [r'"say \"no\" now",a', r'"a 27\", or more",a'])
def test_sparks_quotes_get_the_option_that_mends_them(cli, row):
    write("set/part-00000.csv", f"text,label\n{row}\n")
    assert cli("score", "set").refused("Spark", "option('escape'")


def test_a_folder_of_save_to_disk_gets_its_way_out(cli):
    files("set/dataset_dict.json", "set/train/state.json", "set/train/dataset_info.json")
    files("set/train/data-00000-of-00001.arrow")
    assert cli("score", "set").refused("save_to_disk", "to_parquet")


def test_what_hubs_put_beside_the_data_is_harmless():
    files("set/1.png", "set/dataset_infos.json", "set/_tokenization.txt")
    dataset = queries("set")
    assert [item.name for item in items(dataset)] == ["set/1.png"]
    assert [skip.harmless for skip in dataset.skipped] == [True, True]
