import io
import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clipsel
from clipsel.api import reports
from tests.browsing import CLIPPED, HOSTILE, browser  # noqa: F401
from tests.helpers import cloud, picture_folder, scene

LONG = "blue" * 30


@pytest.fixture
def report(cli, browser):  # noqa: F811
    """Runs a command, and opens its page after checking what holds for every page."""

    def run(*arguments):
        outcome = cli(*arguments, "--report", "r.html")
        assert outcome.code in (0, 1), outcome.err
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("r.html").absolute().as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.title().startswith("clipsel")
        assert not page.locator("script, a, link").count()
        assert all(page.evaluate("[...document.images].map(image => image.naturalWidth)"))
        for width in (360, 700, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(CLIPPED) == [], width
        assert os.path.getsize("r.html") < 1_000_000
        return outcome, page

    return run


@pytest.fixture
def evidence(monkeypatch):
    """What the pages of `score` were drawn from."""
    seen, draw = [], reports.write_report

    def recording(path, name, **values):
        seen.extend(values.get("evidences", ()))
        return draw(path, name, **values)

    monkeypatch.setattr(reports, "write_report", recording)
    return seen


def headings(page):
    return page.locator("h2").all_inner_texts()


def lead(page):
    return page.locator("body > :first-child").inner_text()


def section(page, heading):
    """The text from one heading to the next."""
    rest = page.inner_text("body").partition(f"\n{heading}\n")[2]
    for other in headings(page):
        rest = rest.partition(f"\n{other}\n")[0]
    return rest


def save_classes(name, count, rows, gap=1.0, seed=0, width=48):
    means = np.random.default_rng(0).normal(size=(count, 1, width)) * gap
    vectors = means + np.random.default_rng([1, seed]).normal(size=(count, rows, width)) + 1
    labels = np.repeat([f"balance_not_updated_after_transfer_{n}" for n in range(count)], rows)
    np.savez(name, embeddings=vectors.reshape(-1, width).astype(np.float32), labels=labels)
    return name


def test_score_leads_with_what_a_person_acts_on(report, tiny):
    sources = picture_folder(HOSTILE, (250, 200, 200), 40), picture_folder(LONG, (0, 0, 60), 40)
    scene(99, (0, 0, 60)).save(sources[0] / "stray.png")
    outcome, page = report("score", *sources, "--model", tiny, "--k", 16)
    assert lead(page) == outcome.out.splitlines()[3]
    assert headings(page) == [
        *("Words", "Shortcuts", "Labels to check"),
        *("Map", "Figures", "Size of the mask", "Dimensions"),
    ]
    assert HOSTILE in section(page, "Words")
    assert page.locator(".words li").count()
    assert re.search("tend to be (darker|brighter)", section(page, "Shortcuts"))
    assert f"In {HOSTILE}, looks like {LONG}" in section(page, "Labels to check")
    assert "Do not delete them" in section(page, "Labels to check")
    assert page.locator("img").first.get_attribute("alt").endswith("stray.png")
    assert page.locator(".map svg").count() == 2


def test_texts_are_explained_and_shown_as_text(report, tiny):
    random = np.random.default_rng(0)
    for name, word in (("fruit", "banana"), ("tools", "hammer")):
        lines = [f"{word} {word} {word} {number}" for number in random.permutation(900)[:40]]
        Path(f"{name}.txt").write_text("\n".join(lines))
    with open("fruit.txt", "a") as file:
        file.write("\nhammer hammer hammer </blockquote><script>")
    _, page = report("score", "fruit.txt", "tools.txt", "--model", tiny, "-o", "m.json")
    words = [each.split()[0] for each in page.locator(".words li:first-child").all_inner_texts()]
    assert words == ["banana", "hammer"]
    assert "hammer hammer hammer </blockquote><script>" in section(page, "Labels to check")

    _, page = report("compare", "--text", HOSTILE, "-m", "m.json")
    assert HOSTILE in section(page, "Answers")


def test_pictures_in_a_table_get_thumbnails(report, tiny):
    def png(seed, ground):
        scene(seed, ground).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue(), "path": None}

    pictures = [png(n, (200, 0, 0) if n < 8 else (0, 0, 200)) for n in range(16)]
    pq.write_table(pa.table({"image": pictures, "label": ["a"] * 8 + ["b"] * 8}), "t.parquet")
    _, page = report("score", "t.parquet", "--model", tiny)
    assert page.locator(".ends img").count() == page.locator(".ends figure").count() > 0


def test_each_modality_gets_its_findings_before_any_figures(report, tiny, folders):
    for folder in folders:
        for index in range(8):
            (folder / f"{index}.txt").write_text(f"{folder.name} {folder.name} {index}")
    found = headings(report("score", *folders, "--model", tiny)[1])
    assert found.index("Labels to check (texts)") < found.index("Map (pictures)")


def test_the_test_split_follows_the_verdict(report):
    train, test = save_classes("a.npz", 2, 40), save_classes("b.npz", 2, 40, gap=-1, seed=1)
    outcome, page = report("score", train, "--test", test)
    said = page.locator("div.warning p").all_inner_texts()
    assert said == outcome.out.splitlines()[5 : 5 + len(said)]
    assert "trust the test" in said[1]
    assert headings(page)[0] == "Labels to check"  # bare vectors have no words or shortcuts


def test_compare_shows_unrelated_items_and_the_runner_up(report, mask):
    np.save("new.npy", np.concatenate([cloud(0, 230, gap=2, seed=1), -cloud(0, 30, seed=2)]))
    outcome, page = report(
        "compare", "new.npy", "-m", mask, "--label-next", 2, "--shares", "b=0.01", "--json"
    )
    tally, first = outcome.json["tally"], outcome.json["answers"][0]
    assert lead(page).startswith("260 answered")
    assert tally["unrelated"] >= 30
    assert headings(page) == [
        "Surest: a",
        "Unrelated",
        "Least certain",
        "Label these next",
        "Answers",
    ]
    assert f"And {tally['unrelated'] - 24} more." in section(page, "Unrelated")
    assert "And 60 more." in section(page, "Answers")
    cells = page.locator(".answers tr").nth(1).locator("td").all_inner_texts()
    assert [cell.split()[0] for cell in cells] == [first["item"], "a", "a", "b"]
    assert first["runner_up_probability"] < 0.001
    assert "<0.1%" in cells[3]


def test_drift_says_what_changed(report, tiny):
    old, new = picture_folder(HOSTILE, (230, 230, 230), 20), picture_folder(LONG, (9, 9, 9), 20)
    outcome, page = report("drift", old, new, "--model", tiny)
    assert lead(page) == outcome.out.splitlines()[-1]
    assert HOSTILE in page.inner_text("body")
    assert headings(page) == ["What changed", "New items most unlike the reference", "Dimensions"]
    assert "darker" in page.locator(".words li").all_inner_texts()

    same = picture_folder("same", (230, 230, 230), 20, first=20)
    _, page = report("drift", old, same, "--model", tiny)
    assert lead(page).startswith("No drift")
    assert headings(page) == ["Dimensions"]


@pytest.mark.parametrize(("classes", "rows"), [(10, 30), (77, 10), (210, 6)])
def test_many_classes_are_listed_in_part_and_say_so(report, classes, rows):
    train = save_classes("train.npz", classes, rows, gap=0.5, width=24)
    outcome, page = report("score", train, "--k", 12, "-o", "m.json", "--json")
    assert f"And {outcome.json['overall'][0]['suspect_count'] - 12:,} more." in page.content()
    assert f"And {classes * (classes - 1) // 2 - 15:,} more pairs." in section(page, "Figures")
    assert ("most confused" in section(page, "Figures")) == (classes > 10)

    test = save_classes("test.npz", classes, 2 * rows, gap=0.5, seed=1, width=24)
    gates = "--baseline", "m.json", "--min-accuracy", 0.99
    outcome, page = report("evaluate", test, "-m", "m.json", *gates, "--json")
    found, text = outcome.json, page.inner_text("body")
    assert lead(page).startswith("Gate failed: accuracy")
    assert f"right on {found['accuracy']:.1%} with" in page.locator("h1").nth(1).inner_text()
    assert f"accuracy goes from {found['accuracy']:.1%}" in text
    assert f"And {found['error_count'] - 24:,} more." in text
    worst = min(found["classes"], key=lambda each: each["recall"])
    assert page.locator("table").last.locator("td").first.inner_text() == worst["class"]
    if classes > 100:
        unlisted = found["error_count"] - sum(each["count"] for each in found["confused"][:15])
        assert f"And {unlisted:,} more wrong answers." in text
        assert "And 110 more classes." in text
        assert "runner-up" in section(report("compare", test, "-m", "m.json")[1], "Answers")


def test_the_curve_is_near_what_score_reports_with_each_k(cli, evidence):
    source = save_classes("all.npz", 6, 100, gap=0.5)
    assert cli("score", source, "--report", "r.html").code == 0
    curve = evidence[0]["curve"]
    assert curve[4] < curve[32] - 0.1
    for k in (4, 32):
        [expected] = cli("score", source, "--k", k, "--json").json["overall"]
        assert curve[k] == pytest.approx(expected["fitted"]["accuracy"], abs=0.05)


@pytest.mark.parametrize(("gap", "low", "high"), [(0, 0.35, 0.67), (0.3, 0.9, 1)])
def test_the_map_parts_only_classes_that_differ(cli, evidence, gap, low, high):
    source = save_classes("two.npz", 2, 50, gap=gap, width=400)
    assert cli("score", source, "--k", 32, "--report", "r.html").code == 0
    [found] = evidence[0]["maps"]
    first, second = found["after"][found["in_first"]], found["after"][~found["in_first"]]
    direction = first.mean(0) - second.mean(0)
    assert low <= np.mean((first @ direction)[:, None] > second @ direction) <= high


def test_pages_of_many_rows_are_small_and_repeatable(cli):
    for label in range(3):
        np.save(f"{label}.npy", cloud(label, 2000))
    sources = "0.npy", "1.npy", "2.npy"
    for command in (
        ("score", *sources, "-o", "m.json"),
        ("compare", *sources, "-m", "m.json"),
        ("evaluate", *sources, "-m", "m.json"),
        ("drift", *sources[:2]),
    ):
        for name in ("r.html", "again.html"):
            assert cli(*command, "--report", name).code == (command[0] == "drift")
        assert Path("r.html").read_bytes() == Path("again.html").read_bytes()
        assert os.path.getsize("r.html") < 500_000


def test_compare_opens_with_each_classs_surest_items_under_short_names(report, tiny):
    folders = [
        picture_folder(f"a/long/way/{n}", g, 12)
        for n, g in (("red", (220, 0, 0)), ("blue", (0, 0, 220)))
    ]
    clipsel.score(*folders, model=tiny, output="m.json")
    outcome, page = report("compare", "a", "-m", "m.json", "--json")
    assert sorted(headings(page)[:2]) == ["Surest: blue", "Surest: red"]
    surest = max(
        (a for a in outcome.json["answers"] if a["answer"] == "red"), key=lambda a: a["probability"]
    )
    assert surest["item"].removeprefix("a/long/way/") in section(page, "Surest: red")
    assert "a/long" not in section(page, "Surest: red")
