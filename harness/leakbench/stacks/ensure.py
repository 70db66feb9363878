"""Finds a stack in the cache, or has it built."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import structs
from packaging.utils import canonicalize_name

from leakbench.catalog import Library, StackSpec
from leakbench.errors import MachineError, UsageError
from leakbench.progress import Progress, silent
from leakbench.stacks.cache import COMPLETE, cache_dir, hold_store, key_of, store
from leakbench.stacks.exact import ExactSpec
from leakbench.stacks.freshness import DATED, generation, split_generation
from leakbench.stacks.interpreter import installed_in
from leakbench.stacks.jobs import ReleaseJob, StackJob, ToolsJob, run_job
from leakbench.stacks.model import Stack
from leakbench.stacks.names import check_library, check_pypi, check_spec
from leakbench.stacks.upkeep import remove_outdated


def ensure_stack(spec: StackSpec, progress: Progress = silent) -> Stack:
    check_spec(spec)
    exact = isinstance(spec, ExactSpec)
    if isinstance(spec, ExactSpec) and spec.left_out:
        progress(f"leaving out what was not installed from an index: {', '.join(spec.left_out)}")
    spec = structs.replace(
        spec, conda=_ordered(spec.conda), pypi=_ordered(spec.pypi), excludes=_ordered(spec.excludes)
    )
    title = _title(spec.library) if spec.library else f"a stack on Python {spec.python}"
    family = f"{title.replace(' ', '-') if spec.library else 'python'}-{key_of(spec)}"
    folder = store() / "stacks" / (family + ("" if exact else generation(spec.frozen)))
    with _using_cache():
        if not (folder / COMPLETE).exists():
            try:
                run_job(StackJob(folder=str(folder), spec=spec, exact=exact), title, progress)
            except MachineError:
                earlier = sorted(mark.parent for mark in folder.parent.glob(f"{family}-*/{COMPLETE}"))
                if not earlier:
                    raise
                day = split_generation(earlier[-1].name)[1]
                progress(f"could not look for newer packages, so using those of {day}")
                return _read(earlier[-1])
            if folder.match(DATED):
                remove_outdated()
        return _read(folder)


def with_tools(stack: Stack, tools: Sequence[str], progress: Progress = silent) -> Path:
    """A folder for PYTHONPATH with the tools, and those of their dependencies that the stack lacks."""
    for tool in tools:
        check_pypi(tool)
    folder = store() / "tools" / f"tools-{key_of(stack.python, stack.python_version, stack.packages, tools)}"
    with _using_cache():
        if not (folder / COMPLETE).exists():
            job = ToolsJob(folder=str(folder), python=str(stack.python), env=stack.env, tools=tuple(tools))
            run_job(job, ", ".join(tools), progress)
    return folder


def with_release(stack: Stack, library: Library, progress: Progress = silent) -> Path:
    """An interpreter with a user's own packages, but this release from PyPI. Theirs is left untouched."""
    check_library(library)
    on_top = installed_in(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    if canonicalize_name(library.package) in on_top:
        raise UsageError(
            f"PYTHONPATH has {library.package}, which would hide any other release. Take it off."
        )
    title = _title(library)
    folder = store() / "stacks" / f"{title.replace(' ', '-')}-{key_of(stack, library)}"
    with _using_cache():
        if not (folder / COMPLETE).exists():
            run_job(
                ReleaseJob(folder=str(folder), python=str(stack.python), library=library), title, progress
            )
    return folder / "bin" / "python"


def _ordered(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


def _title(library: Library) -> str:
    return f"{library.package[:80]} {(library.version or 'newest')[:80]}"


def _read(folder: Path) -> Stack:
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
def _using_cache() -> Iterator[None]:
    try:
        hold_store()
        yield
    except OSError as error:
        raise MachineError(
            f"Cannot use the cache in {cache_dir()}: {error.strerror}. "
            "Free some space, or set LEAKBENCH_CACHE to another folder."
        ) from error
