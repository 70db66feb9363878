"""The page in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from fixtures.asv_history import (
    BROKEN,
    CASES,
    CONTROL,
    REPORTED,
    SKIPPED,
    copy_of_case,
    copy_of_history,
    without_verdict,
)
from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.results import Failed
from leakbench.site.page import write_page

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "google-chrome", "chromium-browser"])), None)
MARKUP = "</script></dialog><img src=x onerror=alert(1)> {{ 7*7 }} &amp;"
LEAK_CELL = f"{REPORTED}-lmdb-1.7.1"

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CASES", str(CASES))
    return History(copy_of_history(tmp_path))


@pytest.fixture
def visit(browser, history):
    """Also checks that the page asks for nothing but itself, and that nothing in it fails."""
    page = browser.new_page(offline=True)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))

    def open_page(fragment="", width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(write_page(history).as_uri() + fragment)
        return page

    yield open_page
    page.close()
    assert (len(requests), complaints) == (1, [])


def test_a_cell_opens_to_the_whole_story(visit):
    page = visit()
    expect(page.get_by_role("columnheader")).to_have_text(
        ["Variant", "lmdb 1.6.2", "lmdb 1.7.1", "Night of 2026-12-25"]
    )
    cell = page.locator(f'a[href="#{LEAK_CELL}"]')
    assert " ".join(cell.inner_text().split()) == "▲ leak 8,192 B per batch 256 B per transaction"
    cell.press("Enter")
    dialog = page.get_by_role("dialog")
    for text in (
        "the native heap in worker 1",
        "Open the environment in the worker",
        "control: open_in_worker on 1.7.1",
        "leakbench run forked_lmdb:reported --release 1.7.1",
    ):
        expect(dialog).to_contain_text(text)
    leak, control = (
        dialog.get_by_role("img").first.locator(line).bounding_box()["height"]
        for line in ("polyline:not(.control)", "polyline.control")
    )
    assert leak > 5 * control
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
    expect(cell).to_be_focused()
    expect(page.get_by_role("link", name="asv dashboard")).to_have_attribute("href", "asv/index.html")


def test_an_address_opens_its_cell(visit):
    dialog = visit(f"#{REPORTED}-lmdb@2026-12-25").get_by_role("dialog")
    expect(dialog).to_contain_text("2025-06-01: flat on 1.6.2")
    expect(dialog).to_contain_text(
        f"leakbench run --replay measurements/default/lmdb@2026-12-25/{REPORTED}.json"
    )


@pytest.mark.parametrize("width", [320, 390, 800])
def test_nothing_overflows_a_small_screen(visit, width):
    page = visit(f"#{LEAK_CELL}", width)
    for selector in ("html", "dialog[open]"):
        assert page.locator(selector).evaluate("element => element.scrollWidth <= element.clientWidth")


def test_cells_without_a_verdict_say_why(visit, history):
    history.add(Revision("lmdb", "1.6.2"), REPORTED, BROKEN)
    history.add(Revision("lmdb", "1.6.2"), CONTROL, SKIPPED)
    history.path(Revision("lmdb", "1.7.1"), REPORTED).write_text("{")
    history.path(Revision("lmdb", "1.7.1"), CONTROL).unlink()
    page = visit()
    for cell, state, reason in (
        (f"{REPORTED}-lmdb-1.6.2", "failed", BROKEN.reason),
        (f"{CONTROL}-lmdb-1.6.2", "skipped", SKIPPED.reason),
        (LEAK_CELL, "failed", "is damaged"),
        (f"{CONTROL}-lmdb-1.7.1", "unmeasured", "It has not been run."),
    ):
        expect(page.locator(f'a[href="#{cell}"]')).to_contain_text(state)
        expect(page.locator(f'[id="{cell}"]')).to_contain_text(reason)


def test_text_from_cases_and_logs_stays_text(visit, history, tmp_path, monkeypatch):
    cases = copy_of_case(
        tmp_path,
        title=("An LMDB environment", MARKUP),
        about=("The worker opens", MARKUP),
        workaround=("Open the environment", MARKUP),
        source=("https://github.com", "javascript:alert(1)//"),
    )
    monkeypatch.setenv("LEAKBENCH_CASES", str(cases))
    history.add(Revision("lmdb", "1.6.2"), REPORTED, without_verdict(Failed(f"\x1b[31m{MARKUP}\0")))
    page = visit(f"#{REPORTED}-lmdb-1.6.2")
    expect(page.get_by_role("dialog").locator(".reason")).to_have_text(MARKUP)
    expect(page.locator("section h2")).to_contain_text(MARKUP)
    assert page.locator("img, a[href^=javascript]").count() == 0
