"""Reads the captures of a window, and finds the lines whose memory grows.

That can take minutes and gigabytes, so it is a program of its own, for which neither the job nor the sampling
ever waits: `python -c "... main(...)" TASK OUT`.
"""

import linecache
import marshal
import resource
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from leakbench.attribution.growth import find_growth, recurring_pace
from leakbench.attribution.records import Mark, RawSite, Record
from leakbench.files import write_json
from leakbench.measure.containment import INSIDE
from leakbench.model.attribution import Attribution
from leakbench.model.series import MAIN

_READER = INSIDE / "leakbench_capture.py"


class Capture(Struct, frozen=True):
    process: str
    file: str
    search_path: list[str]
    marks: tuple[Mark, ...]


class Task(Struct, frozen=True, kw_only=True):
    python: str  # the job's interpreter, since a capture can be read only by the memray that wrote it
    tools: str
    captures: list[Capture]
    moments: list[float]  # of the marks, as times of day
    end: float
    allowance_bytes: int  # the most that reading may allocate, since it shares the job's memory limit

    def save(self, file: Path) -> None:
        file.write_bytes(marshal.dumps(msgspec.to_builtins(self)))  # a path need not be UTF-8, as JSON must


class Answer(Struct, frozen=True):
    found: Attribution
    unread: list[str]  # the processes whose captures could not be read


def main(task_file: str, out: str) -> None:
    task = msgspec.convert(marshal.loads(Path(task_file).read_bytes()), Task)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    records, unread = [], []
    _limit_memory(task.allowance_bytes)
    for capture in task.captures:
        try:
            records.append(_record(capture, _sites(task, capture)))
        except (OSError, msgspec.DecodeError):
            unread.append(capture.process)
    found = find_growth(records, task.moments, recurring_pace) if records else Attribution()
    write_json(Path(out), Answer(found, unread))


def _limit_memory(allowance_bytes: int) -> None:
    """The reader that this starts inherits the limit, so each gets half."""
    with suppress(ValueError):  # a lower limit is set already
        resource.setrlimit(resource.RLIMIT_DATA, (allowance_bytes // 2, allowance_bytes // 2))


def _sites(task: Task, capture: Capture) -> tuple[RawSite, ...]:
    out = Path(capture.file).with_suffix(".sites")
    times_ms = [str(1000 * moment) for moment in (task.end, *task.moments)]
    subprocess.run([task.python, _READER, task.tools, capture.file, out, *times_ms], check=False)
    try:
        return msgspec.json.decode(out.read_bytes(), type=tuple[RawSite, ...])
    finally:
        out.unlink(missing_ok=True)


def _record(capture: Capture, sites: Sequence[RawSite]) -> Record:
    def whole_path(file: str) -> str:
        """Before Python 3.9 a script's own path is as it was typed."""
        if file.startswith(("/", "<")):
            return file
        beside = Path(capture.search_path[0], Path(file).name)
        return str(beside) if beside.is_file() else file

    sites = [
        structs.replace(
            site, python=tuple((function, whole_path(file), line) for function, file, line in site.python)
        )
        for site in sites
    ]
    stacks = [site.python for site in sites]
    stacks += [thread.blocked for mark in capture.marks for thread in mark.threads]
    places = {(file, line) for stack in stacks for _, file, line in stack}
    return Record(
        main=capture.process == MAIN,
        marks=capture.marks,
        tool="memray",
        sites=tuple(sites),
        search_path=tuple(capture.search_path),
        code={f"{file}:{line}": linecache.getline(file, line).strip() for file, line in places},
    )
