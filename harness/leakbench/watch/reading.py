"""Reads the captures of a window, and finds the lines whose memory grows.

That can take minutes and gigabytes, so it is a program of its own, for which neither the job nor the sampling
ever waits: `python -c "... main(...)" TASK OUT`.
"""

import ast
import marshal
import resource
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from leakbench.attribution.growth import find_growth, recurring_pace
from leakbench.attribution.highest import sites_at_the_highest
from leakbench.attribution.records import Mark, RawSite, Record, record_with_code
from leakbench.files import write_json
from leakbench.measure.census.inventory import Cells
from leakbench.measure.containment import INSIDE
from leakbench.model.attribution import Attribution
from leakbench.model.peak import PeakSite
from leakbench.model.series import MAIN

_READER = INSIDE / "leakbench_capture.py"
_PICKLED = "<dynamic-code>"  # the file of a function that cloudpickle has sent to a worker


class Capture(Struct, frozen=True):
    process: str
    file: str
    search_path: list[str]
    marks: tuple[Mark, ...]
    cells: Cells


class Task(Struct, frozen=True, kw_only=True):
    python: str  # the job's interpreter, since a capture can be read only by the memray that wrote it
    tools: str
    captures: list[Capture]
    moments: list[float]  # of the marks, as times of day. There are none if only the peak is wanted
    scripts: list[str]  # those that the job's processes run
    end: float
    allowance_bytes: int  # the most that reading may allocate, since it shares the job's memory limit

    def save(self, file: Path) -> None:
        file.write_bytes(marshal.dumps(msgspec.to_builtins(self)))  # a path need not be UTF-8, as JSON must


class Answer(Struct, frozen=True):
    found: Attribution
    unread: list[str]  # the processes whose captures could not be read
    at_the_highest: tuple[PeakSite, ...] = ()


def main(task_file: str, out: str) -> None:
    task = msgspec.convert(marshal.loads(Path(task_file).read_bytes()), Task)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    traces, unread = {}, []
    _limit_memory(task.allowance_bytes)
    for capture in task.captures:
        try:
            changing, highest = _sites(task, capture)
            traces[capture.process] = _record(capture, changing, highest), highest
        except (OSError, msgspec.DecodeError):
            unread.append(capture.process)
    records = [record for record, _ in traces.values()]
    found = find_growth(records, task.moments, recurring_pace) if records and task.moments else Attribution()
    write_json(Path(out), Answer(found, unread, sites_at_the_highest(traces)))


def _limit_memory(allowance_bytes: int) -> None:
    """The reader that this starts inherits the limit, so each gets half."""
    with suppress(ValueError):  # a lower limit is set already
        resource.setrlimit(resource.RLIMIT_DATA, (allowance_bytes // 2, allowance_bytes // 2))


def _sites(task: Task, capture: Capture) -> tuple[list[RawSite], list[RawSite]]:
    """Those that change between the marks, and those at the capture's highest moment."""
    out = Path(capture.file).with_suffix(".sites")
    times_ms = [str(1000 * moment) for moment in (task.end, *task.moments)]
    subprocess.run([task.python, _READER, task.tools, capture.file, out, *times_ms], check=False)
    try:
        changing, highest = msgspec.json.decode(out.read_bytes(), type=tuple[list[RawSite], list[RawSite]])
    finally:
        out.unlink(missing_ok=True)

    def located(site: RawSite) -> RawSite:
        stack = [
            (name, _whole_path(name, file, line, task, capture), line) for name, file, line in site.python
        ]
        return structs.replace(site, python=tuple(stack))

    return list(map(located, changing)), list(map(located, highest))


def _whole_path(function: str, file: str, line: int, task: Task, capture: Capture) -> str:
    if file == _PICKLED:
        scripts = (script for script in task.scripts if (function, line) in _lines_of_functions(script))
        return next(scripts, file)
    if file.startswith(("/", "<")):
        return file
    beside = Path(capture.search_path[0], Path(file).name)  # before Python 3.9, a script's path is as typed
    return str(beside) if beside.is_file() else file


@cache
def _lines_of_functions(script: str) -> set[tuple[str, int]]:
    try:
        tree = ast.parse(Path(script).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return set()
    return {
        (node.name, line)
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for line in range(node.lineno, (node.end_lineno or 0) + 1)
    }


def _record(capture: Capture, changing: Sequence[RawSite], highest: Sequence[RawSite]) -> Record:
    stacks = [site.python for site in (*changing, *highest)]
    stacks += [thread.blocked for mark in capture.marks for thread in mark.threads]
    record = record_with_code(stacks, capture.search_path, capture.cells)
    return structs.replace(
        record, main=capture.process == MAIN, marks=capture.marks, tool="memray", sites=tuple(changing)
    )
