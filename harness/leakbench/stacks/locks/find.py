"""Finds a stack's lock. It is named after the stack's settings, so cases with one stack share one lock."""

import os
import platform
from pathlib import Path

import msgspec

from leakbench.catalog import Case, StackSpec, Target, case_folders, load_cases
from leakbench.catalog.find import BUILT_IN, is_built_in
from leakbench.catalog.names import source_of
from leakbench.errors import UsageError
from leakbench.model.terms import Device
from leakbench.stacks.locks.files import file_name, read_lock
from leakbench.stacks.locks.model import IGNORE_LOCKS, Lock
from leakbench.stacks.specs import in_order

BUILT_IN_LOCKS = BUILT_IN.parent / "locks"


def this_platform() -> str:
    return f"linux-{platform.machine()}"


def locks_folder(case_folder: Path) -> Path:
    """It holds a folder for each platform. A user's case has its own, so that the case can be moved."""
    return BUILT_IN_LOCKS if is_built_in(case_folder) else case_folder / "locks"


def uses_locks(case: Case) -> bool:
    return is_built_in(case.folder) or locks_folder(case.folder).is_dir()


def pinned_stacks(case: Case) -> list[StackSpec]:
    on_request = [
        case.target(name, release, device)
        for name, variant in case.spec.variants.items()
        for device in variant.on_request
        for release in case.releases(name)
    ]
    stacks = (target.stack for target in (*case.targets(tuple(Device)), *on_request))
    return list(dict.fromkeys(in_order(stack) for stack in stacks if stack))


def why_not_lockable(spec: StackSpec) -> str | None:
    if type(spec) is not StackSpec or not (spec.library and spec.library.version):
        return "it pins no release"
    if spec.frozen is None:
        return "it has no `frozen` date, so it follows the newest packages"
    if any(map(source_of, spec.pypi)):
        return "it has code from a folder or a URL"
    return None


def lock_name(spec: StackSpec) -> str:
    assert spec.library is not None
    settings = msgspec.json.encode(in_order(spec), order="sorted")
    return file_name(f"{spec.library.package}-{spec.library.version}", settings)


def lock_files(spec: StackSpec, platforms: str) -> list[Path]:
    """The stack's locks, whichever case has them. `platforms` is a folder's name or a pattern."""
    folders, name = dict.fromkeys(map(locks_folder, case_folders().values())), lock_name(spec)
    places = [place for folder in folders for place in sorted(folder.glob(platforms))]
    return [place / name for place in places if (place / name).exists()]


def lock_of(spec: StackSpec) -> Lock | None:
    """Returns None for a stack that is resolved by date, and raises for one that should have a lock."""
    if not _may_have_a_lock(spec):
        return None
    locks = {file: read_lock(file) for file in lock_files(spec, this_platform())}
    if len({lock.digest for lock in locks.values()}) > 1:
        raise UsageError(
            f"The same stack has different locks: {' and '.join(map(str, locks))}. Remove your own, and "
            "run `leakbench lock`, which copies the other."
        )
    if not locks and not is_locked_elsewhere(spec):
        _refuse_if_pinned(spec)
    return next(iter(locks.values()), None)


def is_locked_elsewhere(spec: StackSpec) -> bool:
    """Whether the stack is locked for other platforms, and nothing is for this one."""
    if not _may_have_a_lock(spec):
        return False
    folders = [file.parents[1] for file in lock_files(spec, "linux-*")]
    return bool(folders) and not any((folder / this_platform()).is_dir() for folder in folders)


def lock_digest(target: Target) -> str | None:
    """It changes when any file of the target's stack does. None if the stack has no lock that can be used."""
    try:
        lock = lock_of(target.stack) if target.stack else None
    except UsageError:  # building the stack says why
        return None
    return lock.digest if lock else None


def _may_have_a_lock(spec: StackSpec) -> bool:
    return not (os.environ.get(IGNORE_LOCKS) or why_not_lockable(spec))


def _refuse_if_pinned(spec: StackSpec) -> None:
    assert spec.library is not None
    for case in filter(uses_locks, load_cases()[0]):
        if in_order(spec) in pinned_stacks(case):
            raise UsageError(
                f"{case.name} has no lock for {spec.library.package} {spec.library.version} that matches "
                f"the stack in its case.toml. Run `leakbench lock {case.name}`."
            )
