"""The title and the evidence of a draft come from the holder or the call stack."""

from pathlib import Path

import pytest

from leakbench.catalog import Target
from leakbench.model.attribution import Frame
from leakbench.report.inputs import ReportInputs
from leakbench.report.issue import issue_text
from leakbench.report.library import Accused
from results.answers import answer, held, holder, site

SOURCE = """\
import lib
def step():
    while True: serve(); yield
    client.close()
def serve(): pass
"""
ROUTE = Frame("route", "lib/app/__init__.py", 5, "add(part)")
INTERN = Frame("parse", "pathlib.py", 404, "sys.intern(part)", standard=True)


def draft(result):
    target = Target(case="job", variant="step", file=Path("job.py"), function="step")
    accused = Accused(name="lib", version="1.0", modules=("lib",))
    return issue_text(ReportInputs(target=target, result=result, source=SOURCE, accused=accused), str)


@pytest.mark.parametrize(
    ("result", "name"),
    [
        (held([site(ROUTE)], path="lib.app._routes", package="lib"), "lib.app._routes"),
        (held([site(ROUTE)], path="my_server.routes", package="lib", part_of="App"), "App.routes"),
        (answer("lost", holder("lost"), sites=[site(INTERN, ROUTE, lost=True)]), "lib.app.route"),
    ],
)
def test_the_title_names_the_holder_or_the_function_that_leaks(result, name):
    assert draft(result).startswith(f"# `{name}` leaks 1,000 B per step in lib 1.0\n")


def test_a_bare_trend_is_called_one_and_its_line_has_its_own_share():
    sites = [site(INTERN, ROUTE, size=400), *[site(ROUTE, size=300)] * 2]

    opening = draft(answer("trend", holder("unknown"), sites=sites)).partition("<details>")[0]

    assert "A large cache that is still filling would look the same" in opening
    assert "40% of the traced growth (400 B per step) is allocated in" in opening
    assert "parse (pathlib.py:404): sys.intern(part)" in opening
