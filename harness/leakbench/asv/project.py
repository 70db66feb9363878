"""Prepares a folder in which asv runs, and runs it there."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from asv.config import Config
from asv.util import UserError

from leakbench.asv.export import export_revision
from leakbench.asv.repository import absolute_case_folders
from leakbench.catalog import load_cases
from leakbench.errors import LeakbenchError, UsageError
from leakbench.files import read_limited, write_atomically
from leakbench.history.scenarios import scenarios_of
from leakbench.history.store import History
from leakbench.units import MIB

CONFIGURATION = "asv.conf.json"
HISTORY = ".asv"
_BENCHMARKS = '''\
"""asv's benchmarks are made from the cases, so a new case changes nothing here."""

from leakbench.asv.suite import benchmarks

globals().update(benchmarks())
'''


def project_files(history: str = HISTORY, settings: Mapping[str, object] | None = None) -> dict[str, str]:
    """`settings` add to those for releases, or replace them."""
    configuration = {
        "version": 1,
        "project": "leakbench",
        "plugins": [".leakbench.asv.plugin", ".leakbench.site.plugin"],
        "dvcs": "timeline",
        "branches": ["timeline"],
        "environment_type": "leakbench",
        "repo": history,
        "results_dir": str(Path(history, "results")),
        "html_dir": str(Path(history, "site", "asv")),
        "show_commit_url": "../index.html?",
        **(settings or {}),
    }
    return {CONFIGURATION: json.dumps(configuration, indent=2) + "\n", "benchmarks/__init__.py": _BENCHMARKS}


def prepare(folder: Path, history: str = HISTORY) -> list[Path]:
    return write_missing(folder, project_files(history), {})


def write_missing(folder: Path, needed: Mapping[str, str], extras: Mapping[str, str]) -> list[Path]:
    """Returns the files that it wrote. It writes none if a needed one exists and is not leakbench's."""
    for path in (folder / name for name in needed):
        if os.path.lexists(path) and not _is_ours(path):
            raise UsageError(f"{path} exists, and is not leakbench's. Move it, or choose another folder.")
    files = {folder / name: text for name, text in {**needed, **extras}.items()}
    for path in files:
        if blocker := next((up for up in path.parents if up.exists() and not up.is_dir()), None):
            raise UsageError(f"{blocker} is not a folder. Move it, or choose another folder.")
    missing = [path for path in files if not os.path.lexists(path)]
    for path in missing:
        write_atomically(path, files[path].encode(errors="surrogateescape"))
    return missing


def _is_ours(path: Path) -> bool:
    """Recognises the file whichever version wrote it, and even if the user has edited it since."""
    return path.is_file() and b"leakbench.asv." in read_limited(path, MIB)


def history_of(folder: Path) -> Path:
    """The folder of the history that a prepared folder's configuration names."""
    try:
        return folder / str(Config.load(str(folder / CONFIGURATION)).repo)
    except (UserError, ValueError) as error:
        raise UsageError(f"{folder / CONFIGURATION}: {error} `leakbench init` writes a new one.") from None


def run_asv(folder: Path, *arguments: str, quiet: bool = False) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-m", "asv", *arguments],
        cwd=folder,
        env=os.environ | absolute_case_folders(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE if quiet else None,
        stderr=subprocess.STDOUT if quiet else None,
        text=True,
        errors="replace",
        check=False,
    )


def publish_dashboard(history: History) -> None:
    """Rewrites asv's result files from the measurements first, which repairs lost or damaged ones."""
    scenarios = scenarios_of(load_cases()[0])
    for machine in history.of_every_machine():
        for revision in machine.revisions():
            export_revision(machine, revision, history.root / "results", scenarios)
    for command in ("run --bench just-discover", "publish"):
        finished = run_asv(history.root, *command.split(), quiet=True)
        if finished.returncode:
            ending = "\n".join(finished.stdout.splitlines()[-5:])
            raise LeakbenchError(f"`asv {command}` failed in {history.root}:\n{ending}")
