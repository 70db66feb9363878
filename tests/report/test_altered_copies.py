"""Shrinking changes nothing, and gives no script that would."""

import errno
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from textwrap import dedent

import pytest
import seccompy

from forked import forked
from leakbench import cli
from leakbench.catalog import Target
from leakbench.model.terms import Settings
from leakbench.repro.neighbours import Neighbours
from leakbench.repro.reproduction import Reproduction, run_script
from leakbench.repro.shrinking import NotShrunk, _versions
from leakbench.repro.workload import Workload, laid_out
from leakbench.runner import run_target
from leakbench.stacks import own_stack
from sandboxing import sandbox  # noqa: F401
from support import run

pytestmark = pytest.mark.usefixtures("sandbox")
TARGET = Target(case="job", variant="step", file=Path("job.py"), function="step")
LEAK = "import contextlib, ctypes, os, sqlite3\nlibc = ctypes.CDLL(None)\n"


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine").write_text("text")
    return tmp_path / "mine"


def test_a_switched_off_branch_runs_neither_in_shrinking_nor_in_the_script(tmp_path):
    source = LEAK + dedent(f"""
        db = sqlite3.connect("{tmp_path}/rows.db", isolation_level=None)
        RESET = False
        def step():
            if RESET:
                db.execute("delete from rows")
            else:
                libc.malloc(3000)
    """)
    with closing(sqlite3.connect(tmp_path / "rows.db")) as database:
        database.executescript("create table rows(n); insert into rows values (1)")

        versions = _versions(TARGET, Workload(source), Settings())

        assert database.execute("select * from rows").fetchall() == [(1,)]
    assert "sqlite3" not in versions[0]
    assert versions[0].endswith("def step():\n    libc.malloc(3000)\n")


# In each, the shortest program that leaks in the sandbox would empty the file outside it.
@pytest.mark.parametrize(
    "body",
    [
        # A library's switch. The refusal is swallowed, in code that shrinking does not see.
        "def step():\n    library.export(MINE, dry_run=True)\n",
        # The same statements run, with another value.
        "path = MINE\npath = os.devnull\ndef step():\n    library.export(path)\n",
    ],
)
def test_no_version_holds_an_action_that_only_the_sandbox_stopped(tmp_path, mine, body):
    library = LEAK + dedent("""
        def export(path, dry_run=False):
            libc.malloc(3000)
            if not dry_run:
                with contextlib.suppress(OSError):
                    open(path, "w").close()
    """)
    (tmp_path / "library.py").write_text(library)
    source = f"import library, os\nMINE = '{mine}'\nunused = 1\n{body}"

    versions = _versions(TARGET, Workload(source, {Path("library.py"): library.encode()}), Settings())

    assert "unused" not in versions[-1], "it was not shrunk"
    for version in versions:
        assert run(sys.executable, "-c", f"{version}step()", cwd=tmp_path).returncode == 0, version
        assert mine.read_text() == "text", version


def test_code_that_was_switched_off_is_not_used_even_if_the_sandbox_would_allow_it():
    source = LEAK + dedent("""
        def step():
            if len(""):
                libc.calloc(1, 3000)
            else:
                libc.malloc(3000)
    """)

    versions = _versions(TARGET, Workload(source), Settings())

    assert versions[1].endswith("def step():\n    libc.malloc(3000)\n")


def test_a_workload_that_needs_to_write_outside_is_not_shrunk(mine):
    source = f"{LEAK}def step():\n    open('{mine}', 'w').close()\n    libc.malloc(3000)\n"

    with pytest.raises(NotShrunk, match=f"tried to write to {mine}.* use only temporary files"):
        _versions(TARGET, Workload(source), Settings())

    assert mine.read_text() == "text"


def test_whatever_runs_an_altered_workload_does_so_in_the_sandbox(mine):
    source = f"{LEAK}def step():\n    with contextlib.suppress(OSError):\n        os.remove('{mine}')\n"

    with laid_out(TARGET, Workload(source)) as altered:
        result = run_target(altered, Settings(quick=True))
        script = Reproduction(text=f"{source}step()", neighbours=Neighbours(), pins=None, loops=(altered,))
        trial = run_script(script, own_stack(Path(sys.executable)), Settings())

    assert mine.exists()
    assert str(mine) in result.reason, "the measurement hid the refusal"
    assert str(mine) in trial.output, "the trial hid the refusal"


def without_landlock():
    calls = seccompy.Filter()
    calls.errno("landlock_create_ruleset", errno.ENOSYS)
    calls.load()
    cli.main()


def test_without_landlock_the_report_has_the_whole_script_and_says_why(tmp_path):
    (tmp_path / "job.py").write_text(f"{LEAK}def step():\n    len('spare')\n    libc.malloc(3000)\n")

    process = forked(without_landlock, "report", "--quick", "job.py:step", "--out", "out", cwd=tmp_path)

    assert process.returncode == 0, process.stderr
    assert "Landlock is not available" in process.stdout
    assert "Linux 5.13" in process.stdout
    assert "spare" in (tmp_path / "out/repro.py").read_text()
