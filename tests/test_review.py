"""The review page of find: the real command as a process of its own, and Chromium."""

import io
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect

import clipsel
from tests.browsing import CLIPPED, HOSTILE, browser  # noqa: F401
from tests.helpers import picture_folder
from tests.piles import lines_of, made_up, row_of, stored, write_lines
from tests.reviewing import (  # noqa: F401
    click_answer,
    names,
    on_disk,
    press,
    request,
    result_of,
    start,
    tabs,
)

# ruff: noqa: F811 (the fixtures are imported)

PILE = "find", "pile.npy", "-e", "cans.npy"


@pytest.fixture
def truth():
    return stored(*made_up())


@pytest.fixture
def photos(tiny):
    picture_folder("pile", (30, 30, 220), 40)
    picture_folder("pile", (220, 30, 30), 10, first=40)
    return "find", "pile", "-l", "c1=red things", "--model", tiny


def answer_page(page, truth):
    press(page, *("y" if truth[row_of(name)] else "n" for name in names(page)))


def test_keys_act_on_what_is_shown(start, tabs, truth):
    page = tabs(start(*PILE)[1])
    first = names(page)
    press(page, "y", "u", "n", "s")
    assert on_disk(page) == {first[0]: "no", first[1]: "skip"}

    page.click("#undo")
    press(page, " ")
    expect(page.locator("#name")).to_have_text(f"2 of 20: {first[1]}")
    press(page, "ArrowRight", "y", "Enter")
    expect(page.locator("#viewer")).to_be_hidden()
    assert on_disk(page) == {first[0]: "no", first[2]: "yes"}

    page.reload()
    assert names(page) == first
    press(page, "u", *"y" * 18, "n")  # one key too many
    before = dict.fromkeys(first[2:], "yes") | {first[0]: "no"}
    assert on_disk(page) == before

    press(page, "Enter")
    assert on_disk(page) == before | {first[1]: "no"}
    assert not set(names(page)) & set(first)
    press(page, "Enter")
    expect(page.locator("#question")).to_contain_text("answered nothing")
    press(page, "Enter")
    assert len(on_disk(page)) == 20
    press(page, "u")
    assert on_disk(page) == before
    assert names(page) == first


def test_what_is_below_the_screen_is_not_answered(start, tabs, truth):
    address = start(*PILE)[1]
    page = tabs(address)
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    names(page)
    press(page, "y", "Enter")
    expect(page.locator("#notice")).to_contain_text("This page goes on")
    assert len(on_disk(page)) == 1


def test_looking_answers_nothing(start, tabs, photos):
    address = start(*photos)[1]
    page = tabs(address)
    requests = []
    page.on("request", lambda each: requests.append(each.url))
    expect(page.locator("h1")).to_have_text("Which of these match “red things”?")
    page.locator("main .item").nth(2).dblclick()
    picture = page.locator("#viewer img")
    expect(picture).to_have_js_property("naturalWidth", 96)
    width = picture.bounding_box()["width"]
    picture.click()
    assert picture.bounding_box()["width"] == pytest.approx(2 * width, rel=0.03)
    page.click("#previous")
    expect(page.locator("#name")).to_contain_text("2 of 20")
    press(page, "Escape")

    width = page.locator("main figure").first.bounding_box()["width"]
    page.click("#larger")
    assert page.locator("main figure").first.bounding_box()["width"] > 1.3 * width
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 24, 30)")
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    for width in (1280, 768, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(CLIPPED) == []
    assert page.locator("main button").first.bounding_box()["height"] >= 44
    assert not Path("a.csv").exists()
    assert all(url.startswith(address) for url in requests)


@pytest.mark.parametrize("programs", [1, 2])
def test_a_second_tab_or_program_replaces_nothing_unseen(start, tabs, truth, programs):
    addresses = [start(*PILE)[1] for _ in range(programs)]
    one, other = tabs(addresses[0]), tabs(addresses[-1])
    first = names(one)
    press(other, *["ArrowRight"] * 19, "n")
    on_disk(other)
    press(one, *"y" * 15)
    on_disk(one)
    press(other, "Enter")
    expect(other.locator("#notice")).to_contain_text("15 items had another answer")
    expect(other.locator("main figure.yes")).to_have_count(15)
    press(other, "u")
    assert on_disk(other) == dict.fromkeys(first[:15], "yes") | {first[19]: "no"}


def test_a_failed_save_stops_the_page_until_it_is_saved(start, tabs, truth):
    page = tabs(start(*PILE)[1])
    first = names(page)
    press(page, "y")
    on_disk(page)
    Path("a.csv").rename("away.csv")
    press(page, "y")
    expect(page.locator("#problem")).to_contain_text("moved or deleted")
    press(page, "n", "Escape", "Escape", "Enter")
    expect(page.locator("#failure")).to_be_visible()
    assert not Path("a.csv").exists()
    Path("away.csv").rename("a.csv")
    page.click("#retry")
    assert on_disk(page) == dict.fromkeys(first[:2], "yes")


def test_a_full_disk_loses_no_answer(start, tabs, truth):
    resource = pytest.importorskip("resource")
    process, address = start(*PILE)
    page = tabs(address)
    first = names(page)
    limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (10, limits[1]))
    press(page, "y")
    expect(page.locator("#problem")).to_contain_text("cannot write a.csv")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
    page.click("#retry")
    assert on_disk(page) == {first[0]: "yes"}


def test_changes_in_the_file_count_and_are_shown(start, tabs, truth):
    process, address = start(*PILE)
    page = tabs(address)
    press(page, "y")
    on_disk(page)
    in_spreadsheet = lines_of()
    press(page, "y", "y")
    on_disk(page)
    write_lines(in_spreadsheet)
    press(page, "n")
    expect(page.locator("#replaced")).to_contain_text("2 saved answers")
    page.click("#restore")
    assert len(on_disk(page)) == 4
    expect(page.locator("#replaced")).to_be_hidden()

    write_lines([line | {"label": line["label"] or "no"} for line in lines_of()])
    page.click("#finish")
    assert result_of(process)["checked"] == 20


def test_the_result_and_the_answers_can_be_seen_and_corrected(start, tabs, truth):
    process, address = start(*PILE, "-o", "m.json")
    page = tabs(address)
    for _ in range(2):
        answer_page(page, truth)
        press(page, "Enter")
        on_disk(page)

    questions = names(page)
    page.click("#views [value=result]")
    expect(page.locator("#guide")).to_contain_text("The result so far")
    matches = clipsel.find("pile.npy", examples="cans.npy", answers="a.csv").matches
    assert set(names(page)) == {each.item for each in matches}
    assert names(page)[0] == matches[-1].item
    place, doubtful = next(each for each in enumerate(names(page)) if each[1] not in questions)
    click_answer(page, place, "no")
    assert on_disk(page)[doubtful] == "no"

    page.click("#views [value=answers]")
    expect(page.locator("main figure")).to_have_count(41)
    page.select_option("#filter", "yes")
    expect(page.locator("main figure.no")).to_have_count(0)
    corrected = names(page)[0]
    click_answer(page, 0, "no")
    assert on_disk(page)[corrected] == "no"

    page.click("#finish")
    found = result_of(process)
    assert (found["checked"], found["unused"]) == (41, 1)
    assert not {doubtful, corrected} & {each["item"] for each in found["matches"]}
    ending = page.locator("#ending")
    expect(ending).to_contain_text(f"{len(found['matches'])} matches among 1,500")
    expect(ending).to_contain_text("Your answers are in a.csv")
    expect(ending).to_contain_text("clipsel compare NEW_PILE --mask m.json")


def test_finish_can_be_cancelled_and_copies_nothing_that_was_passed_over(start, tabs, photos):
    process, address = start(*photos, "--copy-to", "out")
    page = tabs(address)
    first = names(page)
    press(page, "y")
    page.click("#finish")
    page.get_by_role("button", name="Cancel").click()
    click_answer(page, 1, "yes")
    assert len(on_disk(page)) == 2
    page.click("#finish")
    page.get_by_role("button", name="No to them").click()
    expect(page.locator("#ending")).to_contain_text("copied to out")
    assert result_of(process)["checked"] == 20
    copied = {f"pile/{path.name}" for path in Path("out").iterdir()}
    assert copied & set(first) == set(first[:2])


def test_a_kill_loses_no_answer_and_a_stop_writes_nothing(start, tabs, truth):
    process, address = start(*PILE)
    page = tabs(address)
    first = names(page)
    press(page, "y")
    assert on_disk(page) == {first[0]: "yes"}
    process.kill()
    process.wait()
    press(page, "y")
    expect(page.locator("#problem")).to_contain_text("no longer running")

    process, address = start(*PILE, "--report", "r.html")
    assert names(tabs(address)) == first[1:]
    process.send_signal(signal.SIGTERM)  # as Ctrl-C, which a background job ignores
    assert process.communicate(timeout=60)[0] == ""
    assert process.returncode == 130
    assert not Path("r.html").exists()


def test_waiting_questions_come_first_and_texts_stay_text(cli, start, tabs, tiny):
    texts = [HOSTILE, "long" * 40, "שלום, עולם!", "two\nlines"]
    write_lines([{"text": text} for text in texts], "texts.csv")
    Path("notes").mkdir()
    Path("notes/file.txt").write_text("a whole\nfile")
    arguments = "find", "texts.csv", "notes", "-l", HOSTILE.replace("=", ":"), "--model", tiny
    cli(*arguments, "--answers", "a.csv", "--ask", 5)
    page = tabs(start(*arguments)[1])
    page.set_viewport_size({"width": 360, "height": 800})
    assert names(page) == [each["item"] for each in lines_of()]
    assert set(page.locator("blockquote").all_inner_texts()) == {*texts, "a whole\nfile"}
    expect(page.get_by_text("שלום")).to_have_css("direction", "rtl")
    page.get_by_text("lines").dblclick()
    assert not on_disk(page)
    assert not page.locator("img").count()
    assert page.evaluate(CLIPPED) == []


def test_the_server_gives_only_the_pile_and_only_to_its_address(cli, start, photos):
    with socket.create_server(("127.0.0.1", 0)) as own:
        port = own.getsockname()[1]
        outcome = cli(*photos, "--answers", "a.csv", "--review", "--port", port)
        assert outcome.refused(f"--port {port}", code=3)
    _, address = start(*photos, "--port", port)
    assert urlsplit(address).port == port
    _, jpeg = request(address, "tile/49")
    assert Image.open(io.BytesIO(jpeg)).format == "JPEG"
    for path in ("tile/50", "tile/-1", "tile/../../a.csv", "base.html", "/", "/state", "/x/state"):
        assert request(address, path)[0] == 404, path
    assert request(address, "state", Host="localhost:9000")[0] == 200  # a forwarded port
    assert request(address, "state", Host="example.test")[0] == 400
    change = {"row": 0, "seen": "", "label": "yes"}
    assert request(address, "save", [change], **{"Content-Type": "text/plain"})[0] == 415
    for wrong in ({"label": "perhaps"}, {"label": ["yes"]}, {"row": 50}, {"row": -1}):
        assert request(address, "save", [change | wrong])[0] == 409
    assert not Path("a.csv").exists()
    assert urlsplit(start(*photos)[1]).path != urlsplit(address).path


def test_python_returns_at_finish_and_logs_no_address(caplog, truth):
    caplog.set_level("INFO")

    def visit(address):
        row = json.loads(request(address, "state")[1])["page"][0]["row"]
        request(address, "save", [{"row": row, "seen": "", "label": "yes"}])
        request(address, "finish", {})

    with ThreadPoolExecutor() as visitor:
        opened = partial(visitor.submit, visit)
        found = clipsel.find("pile.npy", examples="cans.npy", answers="a.csv", review=opened)
    assert found.checked == 1
    assert "/state" not in caplog.text
