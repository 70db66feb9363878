"""Takes real censuses of a small job, without the rest of a measurement."""

import json
import sys
from textwrap import dedent

import msgspec
import pytest

from leakbench.catalog import StackSpec
from leakbench.measure.census.ledger import Ledger
from leakbench.measure.containment import INSIDE
from leakbench.model.series import MAIN, Series
from leakbench.stacks import ensure_stack
from support import FROZEN, run

STEPS = 30
# Bytecode, frames and the collector differ from one version to the next.
VERSIONS = [
    None,
    *(pytest.param(version, marks=[pytest.mark.stack, pytest.mark.full]) for version in ("3.7", "3.14")),
]
_PROGRAM = """
import gc, os, sys
gc.disable()
sys.path += sys.argv[1:]
from leakbench_agent.census import counting
import job
for number in range({censuses}):
    for _ in range({steps}):
        job.step()
    pid = counting.take(".", full=number < 2)
    if os.path.exists("%d.reply" % pid):
        os.rename("%d.reply" % pid, "%d.reply" % number)
os._exit(0)
"""


def counted(folder, job, version=None, packages=None, censuses=3):
    """The series after two full censuses and quick ones. `job` defines `step`, and may import `packages`."""
    python = ensure_stack(StackSpec(python=version, frozen=FROZEN)).python if version else sys.executable
    installed = folder / "site-packages"
    installed.mkdir()
    for name, source in (packages or {}).items():
        (installed / f"{name}.py").write_text(dedent(source))
    (folder / "job.py").write_text(dedent(job))
    program = _PROGRAM.format(steps=STEPS, censuses=censuses)
    process = run(python, "-c", program, INSIDE, installed, cwd=folder)
    assert process.returncode == 0, process.stderr
    series = Series()
    ledger = Ledger(series, folder)
    for number in range(censuses):
        ledger.read(MAIN, number, full=number < 2, step=STEPS * (number + 1))
    ledger.drop_unchanged()
    assert series.uncounted == {}
    assert "secret" not in json.dumps(msgspec.to_builtins(series)), "a key or a value of the job's was stored"
    return series


def by_path(series):
    return {container.path: container for container in series.containers}


def gained(container):
    """Its new entries between the last two censuses."""
    return container.counts[-1].entries - container.counts[-2].entries
