"""Writes the locks that cases lack, and removes those that no case needs."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import msgspec
from msgspec import Struct

from leakbench.catalog import Case, StackSpec, case_folders, read_case
from leakbench.errors import LeakbenchError, UsageError
from leakbench.stacks.cache import COMPLETE, store
from leakbench.stacks.ensure import using_cache
from leakbench.stacks.jobs import LockBuild, run_build
from leakbench.stacks.locks import find
from leakbench.stacks.locks.files import read_lock, unused_files, write_lock
from leakbench.stacks.locks.model import Lock
from leakbench.stacks.specs import check_spec
from leakbench.wording import Progress, titled


class Update(Struct, frozen=True):
    """What became of one stack. If no other field is set, its lock was current."""

    title: str
    written: Path | None = None
    not_lockable: str | None = None
    error: LeakbenchError | None = None


def update_locks(cases: Sequence[Case], again: bool, progress: Progress) -> Iterator[Update]:
    """One stack that cannot be resolved does not stop the others."""
    wanted: dict[tuple[Path, StackSpec], Case] = {}
    for case in cases:
        for spec in find.pinned_stacks(case):
            wanted.setdefault((find.locks_folder(case.folder), spec), case)
    for (folder, spec), case in wanted.items():
        assert spec.library is not None
        title = f"{case.name}: {spec.library.package} {spec.library.version}"
        file = folder / find.this_platform() / find.lock_name(spec)
        if reason := find.why_not_lockable(spec):
            yield Update(title, not_lockable=reason)
            continue
        current = _readable([file])
        if current and not again:
            yield Update(title)
            continue
        try:
            # A stack has one lock, so a case takes the one that another case has.
            lock = None if again else _readable(find.lock_files(spec, find.this_platform()))
            lock = lock or _resolve(spec, again, folder == find.BUILT_IN_LOCKS, titled(progress, title))
            write_lock(file, spec, lock)
        except LeakbenchError as error:
            yield Update(title, error=error)
        else:
            yield Update(title, written=None if current and current.digest == lock.digest else file)


def _readable(files: Sequence[Path]) -> Lock | None:
    for file in files:
        with suppress(UsageError):
            return read_lock(file)
    return None


def _resolve(spec: StackSpec, again: bool, is_for_everyone: bool, progress: Progress) -> Lock:
    check_spec(spec)
    folder = store() / "locking" / f"lock-{uuid4().hex[:12]}"  # so that no earlier answer is found there
    job = LockBuild(folder=str(folder), spec=spec, again=again, main_index_only=is_for_everyone)
    with using_cache():
        try:
            run_build(job, "its lock", progress)
            return msgspec.json.decode((folder / COMPLETE).read_bytes(), type=Lock)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_unused(cases: Sequence[Case]) -> list[Path]:
    """Tidies the folders in which these cases have their locks, and returns the files that it removed."""
    removed = []
    for folder in dict.fromkeys(find.locks_folder(case.folder) for case in cases):
        try:
            owners = [read_case(own) for own in case_folders().values() if find.locks_folder(own) == folder]
        except UsageError:  # any of the locks may be that case's
            continue
        names = {find.lock_name(spec) for case in owners for spec in find.pinned_stacks(case)}
        removed += [file for platform in folder.glob("linux-*") for file in unused_files(platform, names)]
    for file in removed:
        file.unlink()
    return removed
