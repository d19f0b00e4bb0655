import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import cloud, picture_folder

HOSTILE = "<img src=x onerror=document.title='run'> $x^$ {{7*7}}"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=OFFLINE, chromium_sandbox=os.geteuid() != 0
        )


@pytest.mark.parametrize(
    ("command", "verdict", "plots"),
    [("score", "The", 18), ("compare", "answered", 1), ("drift", "Drift", 5)],
)
def test_pages_in_a_browser(cli, tiny, browser, command, verdict, plots):
    sources = picture_folder(HOSTILE, (200, 0, 0), 8), picture_folder("blue" * 30, (0, 0, 200), 8)
    for side, folder in enumerate(sources):
        for index in range(8):
            (folder / f"{index}.txt").write_text(
                f"</blockquote><script>{'ab'[side] * 3} {index}</script>"
            )
    assert cli("score", *sources, "--model", tiny, "-o", "m.json").code == 0
    options = {
        "score": ["--model", tiny],
        "compare": ["-m", "m.json", "--label-next", 2],
        "drift": ["--model", tiny, "--modality", "image"],
    }
    assert cli(command, *sources, *options[command], "--report", "r.html").code == (
        command == "drift"
    )

    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path("r.html").absolute().as_uri())
    assert verdict in page.locator("body > :first-child").inner_text()
    assert HOSTILE in page.inner_text("body") and page.title().startswith("clipsel")
    assert (page.locator("svg").count(), page.locator("script").count()) == (plots, 0)
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert widths and all(widths)
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_many_rows_and_classes_stay_small_and_repeatable(cli):
    for label in range(3):
        np.save(f"{label}.npy", cloud(label, 4000))
    for name in ("r.html", "again.html"):
        assert cli("score", "0.npy", "1.npy", "2.npy", "-o", "m.json", "--report", name).code == 0
    assert "Confusion" in Path("r.html").read_text()
    assert Path("r.html").read_bytes() == Path("again.html").read_bytes()
    assert cli("compare", "0.npy", "1.npy", "-m", "m.json", "--report", "c.html").code == 0
    assert max(os.path.getsize(name) for name in ("r.html", "c.html")) < 500_000
