"""Puts a report's files into a folder. An earlier report is replaced, and nothing else ever is."""

from collections.abc import Mapping
from pathlib import Path

from leakbench.errors import UsageError
from leakbench.files import check_writable, write_atomically
from leakbench.report.script import MARK

ISSUE = Path("issue.md")
_MARKED = (ISSUE, Path("repro.py"), Path("environment.yml"))
_UNMARKED = (Path("memory.png"), Path("result.json"))  # a report's, if the issue beside them is


def check_folder(out: Path, workload: Path) -> None:
    """Before the work, not after it."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is not a folder. Give --out a folder, which need not exist.")
    if (out / "repro.py").resolve() == workload:
        raise UsageError(f"The report would replace the workload, {workload}. Choose another --out.")
    foreign = [name for name in _MARKED if not _is_ours(out / name)]
    foreign += [] if _is_ours(out / ISSUE) else _UNMARKED
    if in_the_way := [str(name) for name in foreign if (out / name).exists()]:
        raise UsageError(
            f"{out} holds {', '.join(in_the_way)}, not from an earlier report. Choose another --out."
        )
    check_writable(out / ISSUE)


def write_files(out: Path, files: Mapping[Path, bytes]) -> tuple[Path, ...]:
    """Returns those written. A copy of a neighbour never replaces a file that no report put there."""
    earlier = (out / ISSUE).read_text(errors="replace") if _is_ours(out / ISSUE) else ""
    written = []
    for name, content in files.items():
        path = out / name
        replaceable = name in (*_MARKED, *_UNMARKED) or _was_a_neighbour(name, earlier)
        if replaceable or not path.exists():
            write_atomically(path, content)
        if path.is_file() and path.read_bytes() == content:
            written.append(path)
    for name in _MARKED:  # a script left from an earlier leak would contradict this report
        if name not in files and _is_ours(out / name):
            (out / name).unlink()
    return tuple(written)


def _was_a_neighbour(name: Path, issue: str) -> bool:
    listed = issue.partition("It needs these files beside it: `")[2].partition("`")[0]
    return str(name) in listed.split(", ")


def _is_ours(path: Path) -> bool:
    try:
        return MARK.encode() in path.read_bytes()
    except OSError:
        return False
