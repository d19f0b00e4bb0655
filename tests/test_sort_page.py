"""The review page of sort: the real command as a process of its own, and Chromium."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browsing import CLIPPED, HOSTILE, browser  # noqa: F401
from tests.helpers import picture_folder
from tests.kinds import stored_kinds
from tests.piles import lines_of, row_of
from tests.reviewing import names, on_disk, press, result_of, start, tabs  # noqa: F401

# ruff: noqa: F811 (the fixtures are imported)

PILE = "sort", "pile.npy"


@pytest.fixture
def truth():
    return stored_kinds()


def type_name(page, name):
    page.keyboard.type(name)
    press(page, "Enter")


def name_page(page, truth, known):
    """Use keys alone: type each new name, and pick the known ones by their numbers."""
    for item in names(page):
        name = truth[row_of(item)]
        if name in known:
            press(page, str(known.index(name) + 1))
        else:
            type_name(page, name)
            known.append(name)
            expect(page.locator("#names button")).to_have_count(len(known))


def rename(page, old, new):
    page.locator("#names button", has_text=old).click()
    type_name(page, new)


def test_two_pages_by_keys_alone_and_a_correction(start, tabs, truth):
    process, address = start(*PILE)
    page = tabs(address)
    expect(page.locator("main .kin")).to_have_count(20)
    known = []
    name_page(page, truth, known)
    first = names(page)
    press(page, "Enter")
    expect(page.locator("main .item").first).not_to_have_attribute("title", first[0])
    name_page(page, truth, known)
    saved = on_disk(page)
    assert len(saved) == 40
    assert saved == {item: truth[row_of(item)] for item in saved}
    expect(page.locator("#summary")).to_contain_text("of them are right")

    page.click("#views [value=result]")
    expect(page.locator("main .standing").first).to_contain_text("%")
    corrected = names(page)[0]
    type_name(page, "yak")
    assert on_disk(page)[corrected] == "yak"
    assert lines_of()[-1]["asked"] == "no"

    page.click("#finish")
    expect(page.locator("#ending")).to_contain_text("Your labels are in a.csv")
    result = result_of(process)
    assert result["checked"] == 41
    assert result["answers"][row_of(corrected)]["answer"] == "yak"


def test_names_are_renamed_and_merged_and_outlive_a_kill(start, tabs, truth):
    process, address = start(*PILE)
    page = tabs(address)
    first = names(page)
    for name in ("one", "two", "three"):
        type_name(page, name)
    rename(page, "one", "uno")
    expect(page.locator("#names button").first).to_contain_text("1 uno")
    rename(page, "three", "two")
    expect(page.locator("#names button")).to_have_count(2)
    expected = dict(zip(first, ["uno", "two", "two"], strict=False))
    assert on_disk(page) == expected

    process.kill()
    process.wait()
    page = tabs(start(*PILE)[1])
    assert names(page)[:17] == first[3:]
    assert on_disk(page) == expected
    expect(page.locator("#progress")).to_contain_text("3 answers: 2 names")


def test_a_second_tab_replaces_no_name_unseen(start, tabs, truth):
    _, address = start(*PILE)
    one, other = tabs(address), tabs(address)
    item = names(one)[0]
    type_name(one, "mine")
    assert on_disk(one) == {item: "mine"}
    type_name(other, "theirs")
    expect(other.locator("#notice")).to_contain_text("another answer")
    assert on_disk(other) == {item: "mine"}


def test_the_page_stops_until_a_name_is_saved(start, tabs, truth):
    page = tabs(start(*PILE)[1])
    first = names(page)
    type_name(page, "one")
    on_disk(page)
    Path("a.csv").rename("away.csv")
    type_name(page, "two")
    expect(page.locator("#failure")).to_be_visible()
    Path("away.csv").rename("a.csv")
    page.click("#retry")
    assert on_disk(page) == {first[0]: "one", first[1]: "two"}


def test_pictures_have_words_and_fit_a_phone(start, tabs, tiny):
    picture_folder("pile", (220, 30, 30), 8)
    picture_folder("pile", (30, 30, 220), 8, first=8)
    process, address = start("sort", "pile", "--model", tiny, "--copy-to", "out")
    page = tabs(address)
    page.set_viewport_size({"width": 360, "height": 700})
    first = names(page)
    type_name(page, "a" + HOSTILE)
    offer = page.locator("main figure").nth(1).locator("button").first
    word = offer.inner_text()
    offer.click()
    assert on_disk(page) == {first[0]: "a" + HOSTILE, first[1]: word}
    expect(page.locator("#names")).to_contain_text(HOSTILE)
    assert [each for each in page.evaluate(CLIPPED) if not each.startswith("INPUT")] == []

    page.click("#finish")
    expect(page.locator("#ending")).to_contain_text("copied to out")
    assert result_of(process)["sorted"] == len(list(Path("out").glob("*/*.png")))
    assert page.title() == "clipsel review"
