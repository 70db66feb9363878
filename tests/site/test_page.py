"""The page in headless Chromium."""

import shutil
from datetime import date

import pytest
from msgspec import structs
from packaging.version import Version
from playwright.sync_api import expect, sync_playwright

import repositories
from digests import current
from fixtures.asv_history import (
    BROKEN,
    CASES,
    CONTROL,
    FLAT,
    LEAK,
    REPORTED,
    SKIPPED,
    copy_of_case,
    copy_of_history,
    judged,
    without_verdict,
)
from leakbench.catalog import read_case
from leakbench.history.commit_timeline import CommitTimeline
from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.history.sweeps import SweepRecord, SweptLeak, write_sweep_record
from leakbench.model.attribution import Attribution, Frame, Site
from leakbench.model.judgement import Holder
from leakbench.results import Failed
from leakbench.site.page import render, write_page
from leakbench.stacks.repository import Repository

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
        ["Variant", "lmdb 1.6.2", "lmdb 1.7.1", "Nightly, 2026-12-25"]
    )
    cell = page.locator(f'a.cell[href="#{LEAK_CELL}"]')
    assert " ".join(cell.inner_text().split()) == "▲ leak 8,192 B per batch 256 B per transaction"
    cell.press("Enter")
    dialog = page.get_by_role("dialog")
    for text in (
        "the heap in worker 1",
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
        expect(page.locator(f'a.cell[href="#{cell}"]')).to_contain_text(state)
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
    expect(page.locator("#forked_lmdb h2")).to_contain_text(MARKUP)
    assert page.locator("img, a[href^=javascript]").count() == 0


@pytest.fixture(scope="module")
def corpus_address(tmp_path_factory):
    """A page of three cases and a sweep, with markup wherever a case or a library can put text."""
    folder = tmp_path_factory.mktemp("corpus")
    history = History(copy_of_history(folder))
    copy_of_case(folder)
    copy_of_case(
        folder,
        "svm_fit",
        library=('library = "lmdb"', 'library = "scikit-learn"\nswept = "test_svm.py::test_weights"'),
        title=("An LMDB environment", MARKUP),
        workaround=("Open the environment", "Drop the weights"),
        expect=('expect = { "<1.7" = "flat", ">=1.7" = "leak" }', ""),
    )
    copy_of_case(folder, "draw", library=('"lmdb"', '"pillow"'), title=("An LMDB environment", "A font"))
    frames = (Frame("fit_model", "workload.py", 7, code=MARKUP, own=True),)
    holder = Holder(kind="container", path=f'kept_models["{MARKUP}', bytes_per_step=64, accused=True)
    traced = structs.replace(
        judged(LEAK, holders=(holder,)),
        attribution=Attribution(sites=(Site(process="main", bytes_per_step=64, python=frames, native=()),)),
    )
    for release, result in (("1.2.0", traced), ("1.9.0", traced), ("1.10.0", FLAT)):
        result = current(result, release, folder / "cases/svm_fit")
        history.add(Revision("scikit-learn", release), "svm_fit.reported.cpu", result)
    history.add(
        Revision("pillow", "1.6.2"), "draw.reported.cpu", current(FLAT, "1.6.2", folder / "cases/draw")
    )
    history.add(Revision("lmdb", "1.7.1"), REPORTED, current(LEAK, "1.7.1"))
    night = date(2027, 1, 1)
    leak = SweptLeak(
        title=f"solve_ivp {MARKUP}",
        bytes_per_run=993,
        evidence=MARKUP + "x" * 200,
        tests=(MARKUP,),
        found=night,
        known=True,
        link="javascript:alert(1)",
        script=MARKUP,
    )
    write_sweep_record(
        history, SweepRecord(library="scipy", release="1.18", night=night, tests=5, leaks=(leak,))
    )
    page = folder / "index.html"
    page.write_text(render(history, [read_case(case) for case in sorted((folder / "cases").iterdir())]))
    return page.as_uri()


@pytest.fixture(scope="module")
def shared_tab(browser):
    return browser.new_page(offline=True, viewport={"width": 375, "height": 800})


@pytest.fixture
def corpus(shared_tab, corpus_address):
    errors = []
    shared_tab.on("pageerror", lambda error: errors.append(error))

    def open_page(rest=""):
        shared_tab.goto(corpus_address + rest)
        return shared_tab

    yield open_page
    assert errors == []


def shown_cases(page):
    return page.locator("section[data-case]:visible").evaluate_all("all => all.map(each => each.id)")


def test_the_search_finds_a_case_by_any_of_its_words(corpus):
    page = corpus()
    for words, cases in (
        ("FORKED_lmdb:reported", ["forked_lmdb"]),
        ("font", ["draw"]),
        ("sklearn kept_models", ["svm_fit"]),
        ("fit_model()", ["svm_fit"]),
        ("drop weights", ["svm_fit"]),
        ("font weights", []),
    ):
        page.fill("[name=q]", words)
        assert shown_cases(page) == cases, words
    expect(page.locator("#case-count")).to_contain_text("Nothing matches")
    page.get_by_role("button", name="Clear").press("Enter")
    assert len(shown_cases(page)) == 3
    expect(page.get_by_role("searchbox", name="Search")).to_be_focused()


def test_filters_are_kept_in_the_address(corpus):
    page = corpus()
    page.select_option("[name=verdict]", "leak")
    assert shown_cases(page) == ["forked_lmdb", "svm_fit"]
    page.select_option("[name=library]", "lmdb")
    page.reload()
    assert page.url.endswith("?verdict=leak&library=lmdb")
    assert shown_cases(page) == ["forked_lmdb"]
    expect(page.locator("#case-count")).to_have_text(
        "Showing 1 of 3 cases, and 0 of 1 leak from nightly sweeps"
    )
    assert shown_cases(corpus("?library=gone#%")) == []


def test_an_address_reaches_what_a_filter_hides(corpus):
    page = corpus(f"?library=pillow#{LEAK_CELL}")
    expect(page.get_by_role("dialog")).to_contain_text("the heap")
    page.keyboard.press("Escape")
    page.wait_for_url("**/index.html?library=pillow")
    page.evaluate("location.hash = 'svm_fit'")
    expect(page.locator("#svm_fit")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#svm_fit")).to_be_hidden()


def test_a_version_is_understood_however_it_is_typed(corpus):
    page = corpus("?package=scikit-learn")
    for typed, status in (
        ("", "have been run: 1.2.0, 1.9.0, 1.10.0."),
        ("v1.9", "scikit-learn 1.9: affected (1 case)."),
        ("1.10", "1.10: not affected"),
        ("1.10.0rc1", "1.10.0rc1: unknown"),
        ("1.2.post1", "1.2.post1: likely affected"),
        ("1.9.0+cpu", "1.9.0: affected (1 case). The suffix +cpu is ignored"),
        ("PIL 1.6.2", "pillow 1.6.2: not affected"),
        ("Scikit_Learn[all] == 1.5 ; python_version > '3'", "scikit-learn 1.5: likely affected"),
        ("lmdb=1.7.1=py311_0", "lmdb 1.7.1: affected"),
        ("scikit-learn-1.9.0", "scikit-learn 1.9.0: affected"),
        ("Version: 1.2", "scikit-learn 1.2: affected"),
        ("lmdb>=1.7", "is not one version"),
        ("1; rm -r *", "lmdb 1: unknown"),
        ("1.$(id)", "is not one version"),
        ("numpy==2", "No case here measures “numpy”"),
    ):
        page.fill("[name=version]", typed)
        assert status in page.text_content("#version-status"), typed


def test_an_answer_can_be_shared_and_leads_to_its_measurement(corpus):
    page = corpus("?version=sklearn==1.9")
    answer = page.locator("#version-answers")
    expect(answer).to_be_in_viewport()
    expect(answer).to_contain_text("The first later release measured without the leak is 1.10.0.")
    expect(answer.locator(".command")).to_have_text("leakbench run svm_fit:reported --release 1.9.0")
    answer.get_by_role("link", name="Open the result").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("scikit-learn 1.9.0")


def test_versions_are_ordered_as_packaging_orders_them(corpus):
    suffixes = [
        "",
        ".0",
        ".dev0",
        "a1",
        "a1.dev1",
        "-beta.2",
        "rc1",
        "c2",
        "rc1.post1",
        ".post",
        "-1",
        ".post1.dev2",
    ]
    texts = [number + suffix for number in ("1.9", "1.10", "25.04", "1!0.1") for suffix in suffixes]
    order = corpus().evaluate(
        "all => all.flatMap(a => all.map(b => compareVersions(parseVersion(a), parseVersion(b)))).join()",
        texts,
    )
    versions = list(map(Version, texts))
    assert order.split(",") == [
        str((version > other) - (version < other)) for version in versions for other in versions
    ]


def test_holders_lines_and_finds_are_shown_as_text_and_fit_a_phone(corpus):
    page = corpus("?version=scipy==1.18")
    entry = page.locator("#all-cases [data-case=svm_fit]")
    expect(entry).to_contain_text(f'Held by kept_models["{MARKUP}')
    expect(entry).to_contain_text(f"Made at fit_model (workload.py:7): {MARKUP}")
    expect(page.locator("#svm_fit .cell.leak").first).to_contain_text("Held by kept_models")
    expect(page.locator("#all-cases [data-case=forked_lmdb]")).to_contain_text("This run was not traced.")
    expect(page.locator("#sweep-finds")).to_contain_text("Found in test_svm.py::test_weights")
    expect(page.locator("#version-answers")).to_contain_text("found 1 leak in scipy 1.18")
    page.fill("[name=q]", "solve_ivp")
    expect(page.locator("#sweep-finds li:visible strong")).to_have_text([f"solve_ivp {MARKUP}"])
    assert page.locator("img, a[href^=javascript]").count() == 0
    page.fill("[name=q]", "")
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_everything_can_be_read_without_a_script(browser, corpus_address):
    page = browser.new_page(java_script_enabled=False)
    page.goto(f"{corpus_address}#{LEAK_CELL}")
    expect(page.locator(f'[id="{LEAK_CELL}"]')).to_be_in_viewport()
    expect(page.locator("form:visible")).to_have_count(0)
    page.locator("summary", has_text="scikit-learn").press("Enter")
    expect(page.get_by_text("Between 1.2.0 and 1.9.0", exact=True)).to_be_visible()
    page.close()


def test_a_page_of_commits_filters_and_opens_its_cells(browser, tmp_path):
    commits = repositories.history(tmp_path / "checkout", {"first": []})
    history = History(tmp_path / "history")
    repository = Repository.open(tmp_path / "checkout")
    cases = [read_case(CASES / "forked_lmdb")]
    history.add(CommitTimeline(cases, history, repository, "lmdb").find("at-first"), REPORTED, LEAK)
    page, complaints = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: complaints.append(error))
    page.goto(write_page(history, CommitTimeline(cases, history, repository, "lmdb")).as_uri() + "?q=forked")
    expect(page.locator("#case-count")).to_have_text("Showing 1 of 1 case")
    page.locator("a.cell.leak").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"asv run '{commits['first'][:8]}^!' --bench")
    page.close()
    assert complaints == []
