"""The review page: the real command as a process of its own, and Chromium."""

import io
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect

import clipsel
from tests.helpers import picture_folder
from tests.test_find import lines_of, made_up, row_of, stored
from tests.test_report import CLIPPED, HOSTILE, browser  # noqa: F401

PILE = "pile.npy", "-e", "cans.npy"


@pytest.fixture
def start():
    """Starts a review, and gives its process and address."""
    processes = []

    def run(*arguments):
        command = [sys.executable, "-m", "clipsel", "find", *arguments, "--answers", "a.csv"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen([*command, "--review", "--json", "-q"], **pipes))
        line = processes[-1].stderr.readline()
        assert line.startswith("Open http://127.0.0.1:"), line
        return processes[-1], line.split()[1]

    yield run
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def page(browser):  # noqa: F811
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


@pytest.fixture
def photos(tiny):
    picture_folder("pile", (30, 30, 220), 40)
    picture_folder("pile", (220, 30, 30), 10, first=40)
    return "pile", "-l", "red", "--model", tiny


def request(address, path="", body=None, **headers):
    parts = urlsplit(address)
    connection = HTTPConnection(parts.hostname, parts.port)
    method, body = ("GET", None) if body is None else ("POST", json.dumps(body))
    path = path if path.startswith("/") else parts.path + path
    connection.request(method, path, body, {"Content-Type": "application/json"} | headers)
    response = connection.getresponse()
    return response.status, response.read()


def names(page):
    expect(page.locator("main .item").first).to_be_visible()
    return [each.get_attribute("title") for each in page.locator("main .item").all()]


def on_disk(page):
    expect(page.locator("#status")).to_have_text("Saved")
    return {each["item"]: each["label"] for each in lines_of() if each["label"]}


def test_clicks_keys_undo_and_a_reload(start, page, photos):
    _, address = start(*photos)
    requests = []
    page.on("request", lambda each: requests.append(each.url))
    page.goto(address)
    first = names(page)
    page.locator("main .item").nth(2).click()
    for key in ("ArrowRight", "n", "y"):
        page.keyboard.press(key)
    assert on_disk(page) == {first[2]: "yes", first[3]: "no", first[4]: "yes"}
    page.reload()
    assert names(page) == first
    expect(page.locator("main figure.yes")).to_have_count(2)
    page.keyboard.press("u")
    assert on_disk(page) == {first[2]: "yes", first[3]: "no"}

    page.dblclick("#next")
    assert on_disk(page) == dict.fromkeys(first, "no") | {first[2]: "yes"}
    assert not set(names(page)) & set(first)
    page.keyboard.press(" ")
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 96)
    page.keyboard.press("Escape")
    page.click("#undo")
    assert on_disk(page) == {first[2]: "yes", first[3]: "no"} and names(page) == first

    assert all(url.startswith(address) for url in requests)
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(CLIPPED) == []


def test_the_page_and_the_command_give_one_result(start, page):
    truth = stored(*made_up())
    process, address = start(*PILE)
    page.goto(address)
    for last in (False, True):
        for place, name in enumerate(names(page)):
            if truth[row_of(name)]:
                page.locator("main .item").nth(place).click()
        if not last:
            page.click("#next")
        on_disk(page)
    page.on("dialog", lambda question: question.accept())  # are the others no?
    page.click("#finish")
    expect(page.locator("h1")).to_contain_text("Finished")
    found = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, found["checked"]) == (0, 40)
    expect(page.locator("#result")).to_contain_text(f"{len(found['matches'])} matches among 1,500")
    expect(page.locator("#result")).to_contain_text(f"about {found['count']['estimate']} of")


def test_a_kill_loses_no_answer_and_the_page_says_so(start, page):
    stored(*made_up())
    process, address = start(*PILE)
    page.goto(address)
    first = names(page)
    page.keyboard.press("y")
    page.click("#skip")
    assert on_disk(page) == dict.fromkeys(first, "skip") | {first[0]: "yes"}
    process.kill()
    process.wait()
    page.keyboard.press("y")
    expect(page.locator("#status")).to_contain_text("Not saved")
    expect(page.locator("figure.yes")).to_have_count(0)

    process, address = start(*PILE)
    page.goto(address)
    assert not set(names(page)) & set(first)
    process.send_signal(signal.SIGTERM)  # as Ctrl-C, which a background job ignores
    assert json.loads(process.communicate(timeout=60)[0])["checked"] == 1


def test_an_answer_that_cannot_be_saved_is_not_shown(start, page):
    stored(*made_up())
    page.goto(start(*PILE)[1])
    names(page)
    Path("a.csv").write_text("somebody,else\n1,2\n")
    page.keyboard.press("y")
    expect(page.locator("#status")).to_contain_text("Not saved: a.csv is no file of labels")
    expect(page.locator("figure.yes")).to_have_count(0)


def test_waiting_questions_come_first_and_texts_stay_text(cli, start, page, tiny):
    Path("lines.txt").write_text(f"{HOSTILE}\n{'long' * 40}\n")
    arguments = "lines.txt", "-l", HOSTILE.replace("=", ":"), "--model", tiny
    cli("find", *arguments, "--answers", "a.csv", "--ask", 2)
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(start(*arguments)[1])
    assert names(page) == [each["item"] for each in lines_of()]
    assert HOSTILE in page.locator("blockquote").all_inner_texts()
    assert not page.locator("img").count() and page.evaluate(CLIPPED) == []


def test_the_server_gives_only_the_pile_and_only_to_its_address(start, photos):
    _, address = start(*photos)
    status, jpeg = request(address, "item/49")
    assert status == 200 and Image.open(io.BytesIO(jpeg)).format == "JPEG"
    for path in ("item/50", "item/-1", "item/../../a.csv", "base.html", "/", "/state", "/x/state"):
        assert request(address, path)[0] == 404, path
    assert request(address, "state", Host="localhost:9000")[0] == 200  # a forwarded port
    assert request(address, "state", Host="example.test")[0] == 400
    row = json.loads(request(address, "state")[1])["questions"][0]["row"]
    assert request(address, "answer", {row: "yes"}, **{"Content-Type": "text/plain"})[0] == 415
    for body in ({row: "perhaps"}, {row: ["yes"]}, {"999": "yes"}, ["yes"]):
        assert request(address, "answer", body)[0] == 409
    assert not Path("a.csv").exists()
    assert urlsplit(start(*photos)[1]).path != urlsplit(address).path


def test_python_returns_at_finish_and_logs_no_address(caplog):
    stored(*made_up())
    caplog.set_level("INFO")

    def visit(address):
        row = json.loads(request(address, "state")[1])["questions"][0]["row"]
        request(address, "answer", {row: "yes"})
        request(address, "result", {})

    with ThreadPoolExecutor() as visitor:
        opened = partial(visitor.submit, visit)
        found = clipsel.find("pile.npy", examples="cans.npy", answers="a.csv", review=opened)
    assert found.checked == 1 and "/state" not in caplog.text
