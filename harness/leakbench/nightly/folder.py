"""The folder in which nights accumulate: who may write in it, and what it keeps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from itertools import groupby
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec import structs

from leakbench.asv.project import CONFIGURATION, history_of, prepare
from leakbench.errors import LeakbenchError, UsageError
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario
from leakbench.history.store import History
from leakbench.history.sweeps import read_sweeps

NIGHTS_WITH_SERIES = 7  # older nights keep everything but their raw series, which is most of their size


@contextmanager
def own_folder(out: Path) -> Iterator[None]:
    if not any((out / name).exists() for name in (CONFIGURATION, "measurements")):
        for name in ("summary.md", "junit.xml", "site", "results", "proposals"):
            if (out / name).exists():
                raise UsageError(f"{out / name} exists, and is not leakbench's. Choose another --out.")
    prepare(out, history=".")
    if (kept_in := history_of(out)) != out:
        raise UsageError(f"{out} keeps its history in {kept_in}. Pass that as --out, or another folder.")
    try:
        lock = FileLock(out / ".lock").acquire(blocking=False)
    except Timeout:
        raise LeakbenchError(
            f"Another nightly job is running in {out}. Wait for it, or use another --out."
        ) from None
    except OSError as error:
        raise LeakbenchError(f"Cannot write in {out}: {error.strerror}. Choose another --out.") from None
    with lock:
        yield


def refuse_going_back(
    history: History, day: date, scenarios: Sequence[Scenario], swept: Sequence[str]
) -> None:
    libraries = {scenario.library for scenario in scenarios}
    later = [
        revision
        for revision in history.revisions()
        if revision.library in libraries and (revision.night or day) > day
    ]
    later += [
        Revision(name, record.night)
        for name in swept
        for record in read_sweeps(history, name)
        if record.night > day
    ]
    if later:
        raise UsageError(
            f"{history.root} already holds {later[-1].name}, which is later than {day}. "
            "Run the dates in order, or use another --out."
        )


def drop_old_series(history: History) -> None:
    nights = [revision for revision in history.revisions() if revision.night]
    for _, of_library in groupby(nights, key=lambda revision: revision.library):
        for revision in reversed(list(of_library)[:-NIGHTS_WITH_SERIES]):
            stored = {name: history.read(revision, name) for name in history.scenario_names(revision)}
            measured = [result for results in stored.values() for result in results if result.verdict]
            if measured and not any(result.series for result in measured):
                break  # an earlier run has done this night, and all before it
            for name, results in stored.items():
                if any(result.series for result in results):
                    history.write(
                        revision, name, [structs.replace(result, series=None) for result in results]
                    )
