"""A real browser, and what every page is checked for."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

HOSTILE = "<img src=x onerror=document.title='run'> $x^$ {{7*7}}"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
# Boxes past the window's edge, boxes that hide or spill content, and lettering outside its plot.
CLIPPED = """[...document.querySelectorAll('body *:not(svg *), svg text')].filter(each => {
    const box = each.getBoundingClientRect(), plot = each.ownerSVGElement?.getBoundingClientRect();
    if (plot) return box.left < plot.left - 1 || box.right > plot.right + 1
        || box.top < plot.top - 1 || box.bottom > plot.bottom + 1;
    return box.left < 0 || box.right > innerWidth || each.scrollWidth > each.clientWidth + 1
        || (getComputedStyle(each).overflowY != 'visible' && each.scrollHeight > each.clientHeight);
}).map(each => each.tagName + each.textContent.slice(0, 100))"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=OFFLINE, chromium_sandbox=os.geteuid() != 0
        )
