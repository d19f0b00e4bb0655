"""A review as a process of its own, and what a person sees of it in Chromium."""

import json
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.piles import lines_of

expect.set_options(timeout=60_000)  # only a bound, which a busy machine must not reach


@pytest.fixture
def start():
    """Starts a command with a review, and gives its process and address."""
    processes = []

    def run(*arguments):
        command = [sys.executable, "-m", "clipsel", *map(str, arguments), "--answers", "a.csv"]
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
def tabs(browser):
    """Opens tabs that are tall enough for a whole page of questions."""
    context = browser.new_context(viewport={"width": 1280, "height": 1800})
    errors = []
    context.on("weberror", lambda each: errors.append(each.error))

    def open_tab(address):
        page = context.new_page()
        page.goto(address)
        names(page)
        return page

    yield open_tab
    context.close()
    assert not errors


def request(address, path="", body=None, **headers):
    parts = urlsplit(address)
    connection = HTTPConnection(parts.hostname, parts.port)
    connection.request(
        "GET" if body is None else "POST",
        path if path.startswith("/") else parts.path + path,
        None if body is None else json.dumps(body),
        {"Content-Type": "application/json"} | headers,
    )
    response = connection.getresponse()
    return response.status, response.read()


def names(page):
    items = page.locator("main .item")
    expect(items.first).to_be_visible()
    return items.evaluate_all("items => items.map(each => each.title)")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def click_answer(page, place, label):
    page.locator("main figure").nth(place).locator(f"button[value='{label}']").click()


def on_disk(page):
    expect(page.locator("#status")).not_to_contain_text("…")
    return {each["item"]: each["label"] for each in lines_of() if each["label"]}


def result_of(process):
    printed, notes = process.communicate(timeout=120)
    assert process.returncode == 0, notes
    return json.loads(printed)
