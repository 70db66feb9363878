"""The module that asv.conf.json names. Importing it registers the repository and the environment."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

from asv.commands import Command
from asv.commands.asv_profiling import Profile
from asv.commands.check import Check
from asv.commands.compare import Compare
from asv.commands.continuous import Continuous
from asv.commands.find import Find
from asv.commands.publish import Publish
from asv.commands.run import Run
from asv.commands.show import Show
from asv.console import log
from asv.graph import Graph
from asv.results import Results

from asv import util
from leakbench.asv.commit_repository import COMMITS
from leakbench.asv.configuration import timeline_of, use_case_folders
from leakbench.asv.dashboard import detect_steps, mark_outdated, publish
from leakbench.asv.export import FAILED, asv_run_command, results_file
from leakbench.asv.repository import check_environment
from leakbench.catalog import load_cases
from leakbench.errors import LeakbenchError, UsageError, explained, require_linux
from leakbench.history.store import MACHINE_VARIABLE
from leakbench.masking import mask
from leakbench.program import guard_streams
from leakbench.wording import printable

_check = Check.run
_compare = Compare.run
_load = Results.load


def setup() -> None:
    """asv calls this before any command. It patches asv's internals, which is why asv's version is pinned."""
    Run.run = staticmethod(_measuring("run"))
    Find.run = staticmethod(_measuring("find"))
    Profile.run = staticmethod(_refuse_profile)
    Publish.run = staticmethod(publish)
    Check.run = staticmethod(_check_cases_too)
    Compare.run = staticmethod(_compare_measured)
    Show._print_commits = staticmethod(_print_revisions)
    Results.load = staticmethod(_load_or_name)
    Graph.detect_steps = detect_steps
    logging.getLogger().addFilter(_make_printable)
    for command in util.iter_subclasses(Command):
        command.run_from_conf_args = staticmethod(_without_traceback(command.run_from_conf_args))
    Continuous.run_from_conf_args = staticmethod(_with_one_for_leaks_alone(Continuous.run_from_conf_args))


def _without_traceback(command: Callable[[Any, Any], int | None]) -> Callable[[Any, Any], int | None]:
    def run_command(conf: Any, arguments: Any) -> int | None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a measurement cleans up
        output = guard_streams()
        try:
            with explained():
                check_environment(conf, getattr(arguments, "env_spec", None) or [])
                use_case_folders(conf)
                status = command(conf, arguments)
        except LeakbenchError as error:
            raise util.UserError(str(error)) from None
        except KeyboardInterrupt:
            raise util.UserError("Interrupted. `asv run --skip-existing` carries on from here.") from None
        if loss := output.loss():
            sys.exit(loss)
        return status if isinstance(status, int) else None  # `asv setup` returns its environments

    return run_command


def _with_one_for_leaks_alone(command: Callable[[Any, Any], int | None]) -> Callable[[Any, Any], int | None]:
    """asv exits with 1 for any error, which a check of a pull request would take for a new leak."""

    def run_command(conf: Any, arguments: Any) -> int | None:
        try:
            return command(conf, arguments)
        except util.UserError as error:
            if conf.dvcs != COMMITS:
                raise
            log.error(str(error))
            return FAILED

    return run_command


def _make_printable(record: logging.LogRecord) -> bool:
    """asv's log quotes workloads, installers and commits, which can hold control characters and secrets."""
    record.msg, record.args = mask(printable(record.getMessage())), ()
    return True


def _refuse_profile(*arguments: Any, **options: Any) -> None:
    raise UsageError("`asv profile` does not apply. `leakbench report CASE` finds where a case leaks.")


def _measuring(name: str) -> Callable[..., Any]:
    """Imports the command only when it is used: that needs Linux, and the other commands work anywhere."""

    def command(*arguments: Any, **options: Any) -> Any:
        require_linux()
        return getattr(import_module(f"leakbench.asv.{name}"), name)(*arguments, **options)

    return command


def _load_or_name(path: str, machine_name: str | None = None) -> Any:
    """asv passes over a file that is not JSON, but stops at one that is damaged in any other way."""
    try:
        return _load(path, machine_name)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise util.UserError(f"{path} is damaged ({error}). Measure that revision again.") from None


def _check_cases_too(conf: Any, **options: Any) -> int:
    if errors := load_cases()[1]:
        raise UsageError("\n".join(map(str, errors)))
    return int(_check(conf))


def _compare_measured(conf: Any, hash_1: str, hash_2: str, machine: str | None, **options: Any) -> None:
    timeline = timeline_of(conf)
    machine = machine or os.environ.get(MACHINE_VARIABLE) or None
    results_dir = Path(conf.results_dir)
    machines = [machine] if machine else [folder.name for folder in results_dir.glob("*") if folder.is_dir()]
    for revision in map(timeline.find, (hash_1, hash_2)):
        if not any(results_file(results_dir, name, revision).exists() for name in machines):
            command = "leakbench nightly" if revision.night else asv_run_command(revision)
            raise UsageError(f"{revision.label} has no results yet. `{command}` measures it.")
    mark_outdated(conf, [hash_1, hash_2])
    _compare(conf, hash_1, hash_2, machine=machine, **options)


def _print_revisions(conf: Any, results: Iterable[tuple[str, Any]], benchmarks: Any) -> None:
    """A bare `asv show`, with names where it would print hashes."""
    timeline = timeline_of(conf)
    commits: dict[str, set[str]] = {}
    for machine, result in results:
        if result.get_result_keys(benchmarks):
            commits.setdefault(machine, set()).add(result.commit_hash)
    for machine in sorted(commits):
        print(f"Revisions with results on machine {machine}:")
        for revision in timeline.revisions:
            if revision.hash in commits[machine]:
                about = mask(revision.commit.subject) if revision.commit else revision.name
                print(f"    {revision.hash[: conf.hash_length]}  {about}")
