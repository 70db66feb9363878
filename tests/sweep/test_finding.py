"""One sweep over the planted library, with tracing and reports."""

import json
import shutil
import sys

import pytest

from sandboxing import sandbox  # noqa: F401
from support import run

pytestmark = [
    pytest.mark.stack,
    pytest.mark.full,
    pytest.mark.xdist_group("sweep"),
    pytest.mark.usefixtures("sandbox"),
]
ARGUMENTS = ("test_leaks.py", "test_held.py", "test_clean.py::test_a_cache_with_a_limit")


@pytest.fixture(scope="module")
def swept(shared_suite):
    return shared_suite.sweep(*ARGUMENTS, options=["--jobs", 2, "--budget", 8])


def test_the_tests_that_share_a_culprit_are_one_leak(swept):
    process, sweep = swept

    assert process.returncode == 1
    assert [sorted(leak["tests"]) for leak in sweep["leaks"]] == [
        [
            f"test_leaks.py::{name}"
            for name in ("Parsing::test_raises", "test_bad_text[milk]", "test_bad_text[tea]")
        ],
        ["test_leaks.py::test_sell"],
    ]
    assert [leak["title"].split()[0] for leak in sweep["leaks"]] == ["shop.parse", "shop._receipts"]


def test_a_registry_a_cache_and_a_tests_own_descriptor_are_told_apart(swept):
    tests = {test["id"].partition("::")[2]: test.get("keeper", test["status"]) for test in swept[1]["tests"]}

    assert (tests["test_registers"], tests["test_registers_with_python"]) == ("registry", "registry")
    assert (tests["test_forgets_a_descriptor"], tests["test_a_cache_with_a_limit"]) == ("test", "clean")


def test_a_test_with_fixtures_becomes_a_short_script_that_shows_the_leak(swept, shared_suite):
    leak = swept[1]["leaks"][1]
    report = shared_suite.folder / "out" / leak["report"]
    opening = (report / "issue.md").read_text().partition("<details>")[0]

    assert leak["script"].split() == ["import", "shop", "while", "True:", "shop.sell('tea')"]
    assert leak["script"] in opening
    assert "`shop._receipts`" in opening
    assert len(opening.splitlines()) <= 40
    assert "Do not file" not in opening
    assert run(sys.executable, "repro.py", cwd=report).returncode == 1


@pytest.mark.parametrize(("known", "status"), [(2, 0), (1, 1)])
def test_only_a_leak_that_the_baseline_lacks_fails(swept, shared_suite, tmp_path, known, status):
    baseline = shutil.copytree(shared_suite.folder / "out", tmp_path / "baseline")
    (baseline / "sweep.json").write_text(json.dumps(swept[1] | {"leaks": swept[1]["leaks"][:known]}))

    process, sweep = shared_suite.sweep(
        out=tmp_path / "out", options=["--baseline", baseline, "--merge", "out"]
    )

    assert (process.returncode, sum(leak["new"] for leak in sweep["leaks"])) == (status, 2 - known)
    assert (tmp_path / "out/junit.xml").read_text().count("<failure") == 2 - known
    assert all((tmp_path / "out" / leak["report"] / "issue.md").exists() for leak in sweep["leaks"])


def test_where_no_script_shows_it_the_report_gives_the_pytest_command(suite):
    (suite.folder / "test_tied.py").write_text(
        "import pytest, shop\n"
        "def test_tied(request):\n"
        "    with pytest.raises(ValueError):\n"
        "        shop.parse(request.node.name, strict=True)\n"
    )

    (leak,) = suite.sweep("test_tied.py")[1]["leaks"]

    issue = (suite.folder / "out" / leak["report"] / "issue.md").read_text()
    assert leak["script"] is None
    assert issue.startswith("# `shop.parse` leaks")
    assert "`pytest test_tied.py::test_tied`" in issue
    assert "def test_tied(request):" in issue
    assert "while True" not in issue
