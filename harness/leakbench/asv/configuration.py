"""What leakbench reads from asv.conf.json: whether releases or commits are followed, and with which cases."""

import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from leakbench.asv.repository import TimelineRepo
from leakbench.catalog import load_cases
from leakbench.catalog.find import own_roots
from leakbench.catalog.names import PACKAGE
from leakbench.errors import UsageError
from leakbench.history.commit_timeline import CommitTimeline
from leakbench.history.store import History
from leakbench.history.timeline import Timeline
from leakbench.stacks.repository import Repository

AnyTimeline = Timeline | CommitTimeline


class OwnSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The table "leakbench" of the file."""

    package: str | None = None  # set if the revisions are the commits of this package's repository
    cases: tuple[str, ...] = ()  # folders, relative to the file


def own_settings(conf: Any) -> OwnSettings:
    try:
        settings = msgspec.convert(getattr(conf, "leakbench", {}), OwnSettings)
    except msgspec.ValidationError as error:
        raise UsageError(f'In asv.conf.json, "leakbench" is not valid: {error}. Correct it.') from None
    if settings.package is not None:
        PACKAGE.check(settings.package)
    return settings


def use_case_folders(conf: Any) -> None:
    """Adds the project's folders of cases to LEAKBENCH_CASES, for this process and those that it starts."""
    folders = []
    for name in own_settings(conf).cases:
        if not Path(name).is_dir():
            raise UsageError(f"asv.conf.json names the cases in {name}, which is not a folder. Correct it.")
        folders.append(Path(name).resolve())
    if folders:
        os.environ["LEAKBENCH_CASES"] = os.pathsep.join(map(str, [*folders, *own_roots()]))


def history_root(conf: Any) -> Path:
    """Where commits are followed, "repo" is the repository. Otherwise it is the history itself."""
    if own_settings(conf).package:
        return Path(conf.results_dir).parent
    return Path(conf.repo)


def commit_timeline(conf: Any) -> CommitTimeline | None:
    """None where releases are followed."""
    package = own_settings(conf).package
    if package is None:
        return None
    repository = Repository.open(Path(conf.repo, conf.repo_subdir))
    return CommitTimeline(load_cases()[0], History(history_root(conf)), repository, package)


def timeline_of(conf: Any) -> AnyTimeline:
    return commit_timeline(conf) or TimelineRepo(conf.repo, conf.project).timeline
