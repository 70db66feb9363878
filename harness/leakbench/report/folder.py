"""Puts a report's files into a folder. An earlier report is replaced, and nothing else ever is."""

from collections.abc import Mapping
from pathlib import Path

from leakbench.errors import UsageError
from leakbench.files import check_writable, write_atomically
from leakbench.report.neighbours import beside_script
from leakbench.report.script import MARK, SCRIPT

ISSUE = Path("issue.md")
CONDA_FILE = Path("environment.yml")
PICTURE = Path("memory.png")
RESULT = Path("result.json")
_MARKED = (ISSUE, SCRIPT, CONDA_FILE)  # these contain MARK
_UNMARKED = (PICTURE, RESULT)  # these count as a report's if issue.md does


def check_folder(out: Path, workload: Path) -> None:
    """Refuses, before anything is measured, a folder in which the report would replace other files."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is not a folder. Give --out a folder, which need not exist.")
    if (out / SCRIPT).resolve() == workload:
        raise UsageError(f"The report would replace the workload, {workload}. Choose another --out.")
    if (out / RESULT).resolve() == workload.resolve():
        raise UsageError(f"The report would replace {workload}, from which it is made. Choose another --out.")
    foreign = [name for name in _MARKED if not _is_ours(out / name)]
    foreign += [] if _is_ours(out / ISSUE) else _UNMARKED
    if in_the_way := [str(name) for name in foreign if (out / name).exists()]:
        raise UsageError(
            f"{out} holds {', '.join(in_the_way)}, which the report would overwrite and which no earlier "
            "report wrote. Choose another --out."
        )
    check_writable(out / ISSUE)


def write_files(out: Path, files: Mapping[Path, bytes]) -> tuple[Path, ...]:
    """Returns the files written. A copy of a workload's module replaces only an earlier report's copy."""
    earlier = beside_script(out / SCRIPT) if _is_ours(out / SCRIPT) else {}
    written = []
    for name, content in files.items():
        path = out / name
        replaceable = name in (*_MARKED, *_UNMARKED, *earlier)
        if replaceable or not path.exists():
            write_atomically(path, content)
        if path.is_file() and path.read_bytes() == content:
            written.append(path)
    for name in _MARKED:  # a script left from an earlier leak would contradict this report
        if name not in files and _is_ours(out / name):
            (out / name).unlink()
    return tuple(written)


def _is_ours(path: Path) -> bool:
    try:
        return MARK.encode() in path.read_bytes()
    except OSError:
        return False
