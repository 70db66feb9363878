"""Lays a commit of a repository over a stack, or over the user's interpreter.

There are three parts: the stack without the package, an overlay with the package's requirements, and an
overlay with the commit's wheel. Commits that are compared share the first two, so nothing else can differ.
"""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import structs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from leakbench.catalog import StackSpec
from leakbench.catalog.names import conda_name, source_of
from leakbench.model.terms import Index
from leakbench.stacks.cache import COMPLETE, DATED, key_of, split_generation, store
from leakbench.stacks.commit_spec import CommitSpec
from leakbench.stacks.ensure import ensure_stack, read_stack, refuse_on_pythonpath, using_cache
from leakbench.stacks.jobs import OverlayBuild, run_build
from leakbench.stacks.model import COMPILERS, CompilerNeeded, Origin, Stack, StackError
from leakbench.stacks.modules import modules_to_protect
from leakbench.stacks.repository import SHORT_HASH_LENGTH, Repository
from leakbench.stacks.trees import MissingSubmodule
from leakbench.stacks.wheels import ensure_wheel, requirements_of
from leakbench.wording import Progress, silent

NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}  # a workload's own modules may lie in the user's checkout
_NATIVE_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".rs")
_FOLDERS_NOT_BUILT = ("test/", "tests/", "doc/", "docs/", "examples/", "benchmarks/")

# A stack without a `frozen` date is built anew each day, which must not happen in the middle of a search.
_stacks_in_use: dict[tuple[Path, StackSpec], Stack] = {}


def ensure_commit_stack(spec: CommitSpec, progress: Progress = silent) -> Stack:
    with using_cache():
        try:
            return _with_commit(stack_beneath(spec, progress), spec, progress)
        except CompilerNeeded:  # as for C code that the build generates
            return _with_commit(_same_stack(_with_compilers(spec.beneath), progress), spec, progress)


def with_commit(own: Stack, spec: CommitSpec, progress: Progress = silent) -> Path:
    """Returns an interpreter with the user's packages and the commit. The user's own is not changed."""
    refuse_on_pythonpath(str(spec.source.name))
    with using_cache():
        return _with_commit(own, spec, progress).python


def stack_beneath(spec: CommitSpec, progress: Progress) -> Stack:
    if any(_has_native_code(spec.repository, commit) for commit in spec.requirements_of):
        return _same_stack(_with_compilers(spec.beneath), progress)
    return _same_stack(spec.beneath, progress)


@cache
def _has_native_code(repository: Repository, commit: str) -> bool:
    files = repository.project_files(commit)
    return any(name.endswith(_NATIVE_SOURCES) and not name.startswith(_FOLDERS_NOT_BUILT) for name in files)


def _with_compilers(spec: StackSpec) -> StackSpec:
    return structs.replace(spec, conda=(*spec.conda, COMPILERS))


def _same_stack(spec: StackSpec, progress: Progress) -> Stack:
    if (store(), spec) not in _stacks_in_use:
        _stacks_in_use[store(), spec] = ensure_stack(spec, progress)
    return _stacks_in_use[store(), spec]


def _with_commit(beneath: Stack, spec: CommitSpec, progress: Progress) -> Stack:
    wheel = ensure_wheel(spec.repository, spec.commit, beneath, spec.frozen, progress)
    shared = _with_shared_requirements(beneath, spec, progress)
    package = wheel.name.partition("-")[0]
    job = structs.replace(
        _overlay_on(shared, spec),
        if_missing=_requirements(wheel, beneath, spec),
        wheel=str(wheel),
        origin=Origin(None, spec.commit, False),
    )
    stack = _ensure_overlay(shared, job, f"{package} at {spec.commit[:SHORT_HASH_LENGTH]}", progress)
    protection = modules_to_protect([stack.python.parents[1]], (), [package])
    return structs.replace(stack, env=stack.env | protection | NO_BYTECODE)


def _with_shared_requirements(beneath: Stack, spec: CommitSpec, progress: Progress) -> Stack:
    lists = []
    for commit in spec.requirements_of:
        try:
            wheel = ensure_wheel(spec.repository, commit, beneath, spec.frozen, progress)
        except CompilerNeeded:
            raise
        except (StackError, MissingSubmodule):  # the commits that do build can still be measured
            continue
        with suppress(StackError):
            lists.append(_requirements(wheel, beneath, spec))
    if not any(lists):
        return beneath
    chosen = _chosen_by_the_user(spec.beneath)
    job = structs.replace(
        _overlay_on(beneath, spec),
        required=tuple(text for text in lists[0] if canonicalize_name(Requirement(text).name) not in chosen),
        if_missing=tuple(text for requirements in lists for text in requirements),
    )
    return _ensure_overlay(beneath, job, f"requirements of {spec.source.name}", progress)


def _requirements(wheel: Path, stack: Stack, spec: CommitSpec) -> tuple[str, ...]:
    if not spec.dependencies:
        return ()
    extras = re.findall(r"[\w.-]+", spec.source.extras)
    return tuple(map(str, requirements_of(wheel, stack.python_version, extras)))


def _chosen_by_the_user(spec: StackSpec) -> set[str]:
    """The packages for which the stack names a version or some code. No commit overrules that."""
    names = [conda_name(text) for text in spec.conda if conda_name(text) != text]
    for text in spec.pypi:
        if source := source_of(text):
            names.append(source.name or "")
        elif Requirement(text).specifier:
            names.append(Requirement(text).name)
    if spec.library:
        names.append(spec.library.package)
    return set(map(canonicalize_name, names))


def _overlay_on(stack: Stack, spec: CommitSpec) -> OverlayBuild:
    return OverlayBuild(
        folder="",
        python=str(stack.python),
        env=stack.env if stack.built else {},
        frozen=spec.frozen,
        excludes=(*spec.excludes, str(spec.source.name)),
    )


def _ensure_overlay(beneath: Stack, job: OverlayBuild, title: str, progress: Progress) -> Stack:
    versions = [(package.name, package.version) for package in beneath.packages]
    name = f"{title.replace(' ', '-')[:80]}-{key_of(structs.replace(job, env={}), versions)}"
    folder_beneath = beneath.python.parents[1]
    if beneath.built and folder_beneath.match(DATED):  # so that it is removed as outdated too
        name += f"-{split_generation(folder_beneath.name)[1]}"
    folder = store() / "stacks" / name
    if not (folder / COMPLETE).exists():
        run_build(structs.replace(job, folder=str(folder)), title, progress)
    overlay = read_stack(folder)
    replaced = {(package.name, Index.PYPI) for package in overlay.packages}
    kept = [package for package in beneath.packages if (package.name, package.index) not in replaced]
    env = beneath.env
    if beneath.built:
        env = env | {"PATH": f"{overlay.python.parent}:{env['PATH']}"}
    return structs.replace(
        beneath,
        python=overlay.python,
        packages=(*kept, *overlay.packages),
        env=env,
        warnings=tuple(dict.fromkeys([*beneath.warnings, *overlay.warnings])),
    )
