"""The gate on real libraries: `python -m speed.gate fixes`, or `python -m speed.gate unseen OUT`.

`fixes` judges a test on the release before each fix of fixes.toml, and on the release after it. `unseen`
sweeps the suites of unseen.toml, whose every accusation then has to be checked by other means.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from leakbench.catalog import StackSpec
from leakbench.model.terms import Settings
from leakbench.nightly.sweeps.sources import copy_tests
from leakbench.nightly.sweeps.suites import Entry, Suite
from leakbench.results.sweeps import Outcome
from leakbench.stacks import ensure_stack
from leakbench.sweep.judge import Judge
from leakbench.sweep.judging import Bench

JOBS = 2


class Tests(msgspec.Struct, kw_only=True):
    library: str
    python: str
    tests: tuple[str, ...]
    requires: tuple[str, ...]
    sdist: str | None = None
    copy: tuple[str, ...] = ()


class Fix(Tests):
    before: str
    after: str


class Unseen(Tests):
    version: str


@contextmanager
def folder_with(tests: Tests) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        if tests.sdist:
            entry = Entry(pytest=tests.tests, tests_in="sdist", copy=tests.copy)
            copy_tests(Suite(tests.library, entry), tests.sdist, Path(folder))
        yield Path(folder)


def outcome_on(release: str, fix: Fix, folder: Path) -> Outcome:
    spec = StackSpec(python=fix.python, pypi=(f"{fix.library}=={release}", *fix.requires))
    bench = Bench(arguments=fix.tests, spec=spec, settings=Settings(cwd=folder))
    with closing(Judge(bench, ensure_stack(spec))) as judge:
        (test,) = judge.tests()
        return judge.judge(test)[0]


def describe(fix: Fix) -> str:
    lines = []
    with folder_with(fix) as folder:
        for release in (fix.before, fix.after):
            outcome = outcome_on(release, fix, folder)
            lines.append(
                f"{fix.library} {release}: {outcome.status} {list(outcome.culprits)}\n  {outcome.reason}"
            )
    return "\n".join(lines)


def sweep(suite: Unseen, out: Path) -> None:
    requirements = [f"--with={name}" for name in (f"{suite.library}=={suite.version}", *suite.requires)]
    options = [f"--out={out / suite.library}", f"--python={suite.python}", f"--jobs={JOBS}", *requirements]
    with folder_with(suite) as folder:
        subprocess.run([sys.executable, "-m", "leakbench", "sweep", *options, "--", *suite.tests], cwd=folder)


def main(task: str, *arguments: str) -> None:
    """Further arguments name the libraries to take, in place of all."""
    text = Path(__file__).with_name(f"{task}.toml").read_bytes()
    if task == "fixes":
        fixes = msgspec.toml.decode(text, type=dict[str, list[Fix]])["fix"]
        with ThreadPoolExecutor(JOBS) as pool:
            for lines in pool.map(
                describe, [fix for fix in fixes if not arguments or fix.library in arguments]
            ):
                print(lines, flush=True)
        return
    out, *libraries = arguments
    for suite in msgspec.toml.decode(text, type=dict[str, list[Unseen]])["library"]:
        if not libraries or suite.library in libraries:
            print(f"\n{suite.library} {suite.version}", flush=True)
            sweep(suite, Path(out).resolve())


if __name__ == "__main__":
    main(*sys.argv[1:])
