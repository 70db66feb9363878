"""Writes the whole site from a history whose folder is also an asv project."""

from leakbench.asv.export import export_revision
from leakbench.asv.history import History
from leakbench.asv.project import run_asv
from leakbench.errors import LeakbenchError
from leakbench.site.page import write_page


def publish_site(history: History) -> None:
    """asv's result files are made anew from the measurements, which mends any that are lost or damaged."""
    for machine in history.of_every_machine():
        for revision in machine.revisions():
            export_revision(machine, revision, history.root / "results")
    try:
        _asv(history, "run", "--bench", "just-discover")
        _asv(history, "publish")
    finally:
        write_page(history)


def _asv(history: History, *arguments: str) -> None:
    finished = run_asv(history.root, *arguments, quiet=True)
    if finished.returncode:
        ending = "\n".join(finished.stdout.splitlines()[-5:])
        raise LeakbenchError(f"`asv {' '.join(arguments)}` failed in {history.root}:\n{ending}")
