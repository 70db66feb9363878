"""Finds a stack in the cache, or has it built."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import structs
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from leakbench.catalog import Library, StackSpec, Unreleased
from leakbench.catalog.names import Source, source_of, without_login
from leakbench.errors import MachineError, UsageError
from leakbench.model.terms import Index
from leakbench.stacks.cache import (
    COMPLETE,
    DATED,
    cache_dir,
    generation,
    hold_store,
    key_of,
    split_generation,
    store,
)
from leakbench.stacks.interpreter import installed_in
from leakbench.stacks.jobs import Build, ReleaseBuild, StackBuild, ToolsBuild, run_build
from leakbench.stacks.locks.find import is_locked_elsewhere, lock_of, this_platform
from leakbench.stacks.model import Stack, StackError
from leakbench.stacks.modules import asked_for, modules_to_protect
from leakbench.stacks.sources import Snapshot, snapshot_of
from leakbench.stacks.specs import ExactSpec, check_library, check_pypi, check_spec, in_order
from leakbench.stacks.upkeep import EDITION, remove_outdated
from leakbench.wording import Progress, silent


def lacks_in_stack(stack: Stack, spec: StackSpec) -> str | None:
    wanted = [Requirement(text) for text in spec.pypi if not source_of(text)]
    python = {"python_version": stack.python_version.rpartition(".")[0]}
    python["python_full_version"] = stack.python_version
    left_out = {"apex", *map(canonicalize_name, spec.excludes)}
    pins = [
        (requirement.name, str(requirement.specifier))
        for requirement in wanted
        if canonicalize_name(requirement.name) not in left_out
        and (not requirement.marker or requirement.marker.evaluate(python))
    ]
    if (library := spec.library) and library.version and not isinstance(spec, ExactSpec):
        if library.index is Index.PYPI:
            pins.append((library.package, f"=={library.version}"))
        elif (library.package.lower(), _bare(library.version)) not in {
            (package.name, _bare(package.version)) for package in stack.packages
        }:
            return f"it does not hold {library.package} {library.version}"
    held = {package.name: package.version for package in stack.packages if package.index is Index.PYPI}
    if any(canonicalize_name(name) not in held for name, _ in pins):  # conda may know it by another name
        held = versions_in(Path(stack.env["CONDA_PREFIX"])) | held
    return lacks(held, pins)


def versions_in(prefix: Path) -> dict[str, str]:
    return {
        name: distribution.package.version
        for name, distribution in installed_in(prefix.glob("lib/*/site-packages")).items()
    }


def lacks(held: dict[str, str], pins: Iterable[tuple[str, str]]) -> str | None:
    """Describes the first pin that is not met, or returns None if all are."""
    for name, specifier in pins:
        version = held.get(canonicalize_name(name))
        try:
            if version and (not specifier or SpecifierSet(specifier).contains(version, prereleases=True)):
                continue
        except InvalidVersion:
            pass
        return f"it holds {f'{name} {version}' if version else f'no {name}'} in place of {name}{specifier}"
    return None


def _bare(version: str) -> str:
    """To conda, 1.2 is 1.2.0."""
    return _bare(version[:-2]) if version.endswith(".0") else version.lower()


def ensure_stack(spec: StackSpec, progress: Progress = silent) -> Stack:
    if isinstance(spec, Unreleased):
        raise UsageError(spec.reason)
    check_spec(spec)
    exact = isinstance(spec, ExactSpec)
    spec = in_order(spec)
    lock = lock_of(spec)
    title = _title(spec.library) if spec.library else f"a stack on Python {spec.python}"
    # A new token for the same code must find the same stack.
    anonymous = structs.replace(spec, pypi=tuple(map(without_login, spec.pypi)))
    key = key_of(anonymous, lock.digest) if lock else key_of(anonymous)
    family = f"{title.replace(' ', '-') if spec.library else 'python'}-{key}"
    snapshots = tuple(snapshot_of(source) for source in map(source_of, spec.pypi) if source)
    family += _edition(*snapshots)
    folder = store() / "stacks" / (family + ("" if exact or lock else generation(spec.frozen)))
    job = StackBuild(folder=str(folder), spec=spec, exact=exact, snapshots=snapshots, lock=lock)
    if not lock and not (folder / COMPLETE).exists() and is_locked_elsewhere(spec):
        progress(f"{title} has no lock for {this_platform()}, so its packages are chosen by date")
    with using_cache():
        try:
            _ensure(job, title, progress, lambda: lacks_in_stack(read_stack(folder), spec))
        except MachineError:
            marks = sorted(folder.parent.glob(f"{family}-*/{COMPLETE}"))
            if (
                (folder / COMPLETE).exists()
                or not marks
                or lacks_in_stack(read_stack(marks[-1].parent), spec)
            ):
                raise
            folder = marks[-1].parent
            day = split_generation(folder.name)[1]
            progress(f"could not look for newer packages, so using those of {day}")
        stack = read_stack(folder)
    if isinstance(spec, ExactSpec) and (missing := set(spec.needed) - set(stack.names.values())):
        raise UsageError(
            f"The result was measured on local code for {', '.join(sorted(missing))}. Add it with --with."
        )
    prefixes = [folder, Path(stack.env["CONDA_PREFIX"])]
    protection = modules_to_protect(prefixes, asked_for(spec), stack.names.values())
    return structs.replace(stack, env=stack.env | protection)


def with_tools(stack: Stack, tools: Sequence[str], progress: Progress = silent) -> Path:
    """A folder for PYTHONPATH with the tools, and those of their dependencies that the stack lacks."""
    for tool in tools:
        check_pypi(tool)
    folder = store() / "tools" / f"tools-{key_of(stack.python, stack.python_version, stack.packages, tools)}"
    with using_cache():
        if not (folder / COMPLETE).exists():
            job = ToolsBuild(folder=str(folder), python=str(stack.python), env=stack.env, tools=tuple(tools))
            run_build(job, ", ".join(tools), progress)
    return folder


def with_release(
    stack: Stack, library: Library, progress: Progress = silent, source: Source | None = None
) -> Path:
    """Returns an interpreter with the user's packages, but with this release or `source` laid over them.

    The user's own interpreter is not changed.
    """
    check_library(library)
    refuse_on_pythonpath(library.package)
    title, snapshot = _title(library), snapshot_of(source) if source else None
    theirs = [(package.name, package.version) for package in stack.packages]
    name = f"{title.replace(' ', '-')}-{key_of(stack.python, stack.python_version, theirs, library, source)}"
    folder = store() / "stacks" / (name + (_edition(snapshot) if snapshot else ""))
    job = ReleaseBuild(folder=str(folder), python=str(stack.python), library=library, snapshot=snapshot)
    pin = library.package, f"=={library.version}" if library.version else ""
    with using_cache():
        _ensure(job, title, progress, lambda: lacks(versions_in(folder), [pin]))
    return folder / "bin" / "python"


def refuse_on_pythonpath(package: str) -> None:
    on_top = installed_in(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    if canonicalize_name(package) in on_top:
        raise UsageError(
            f"PYTHONPATH has {package}, which would hide the release to be measured. Remove it from "
            "PYTHONPATH."
        )


def _ensure(job: Build, title: str, progress: Progress, fault: Callable[[], str | None]) -> None:
    """Builds the stack unless it is cached. One in which `fault` finds a wrong package is built again."""
    folder = Path(job.folder)
    if (folder / COMPLETE).exists():
        if not fault():
            return
        (folder / COMPLETE).unlink(missing_ok=True)
    run_build(job, title, progress)
    if found := fault():
        raise StackError(f"Cannot build {title}: {found}. Check the packages on your index.")
    if folder.match(DATED) or EDITION in folder.name:
        remove_outdated()


def _edition(*snapshots: Snapshot) -> str:
    return EDITION + key_of([snapshot.stamp for snapshot in snapshots]) if snapshots else ""


def _title(library: Library) -> str:
    return f"{library.package[:80]} {(library.version or 'newest')[:80]}"


def read_stack(folder: Path) -> Stack:
    try:
        stack = msgspec.json.decode(
            (folder / COMPLETE).read_bytes(), type=Stack, dec_hook=lambda _, text: Path(text)
        )
    except msgspec.DecodeError:
        stack = None
    if stack is None or not stack.python.exists():
        raise MachineError(f"The stack in {folder} is damaged. Run `leakbench cache --clear`.")
    path = os.pathsep.join([stack.env["PATH"], os.environ.get("PATH", os.defpath)])
    return structs.replace(stack, env=stack.env | {"PATH": path})


@contextmanager
def using_cache() -> Iterator[None]:
    try:
        hold_store()
        yield
    except OSError as error:
        raise MachineError(
            f"Cannot use the cache in {cache_dir()}: {error.strerror}. "
            "Free some space, or set LEAKBENCH_CACHE to another folder."
        ) from error
