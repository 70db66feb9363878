"""Resolves a stack as an unlocked build would, and writes down the files that it would be made of.

The base is installed, because the PyPI packages depend on what it holds. Of those, only the ones without a
wheel are installed, because only a build shows which tools it needs.
"""

import shutil
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import msgspec
from msgspec import structs
from packaging.utils import canonicalize_name

from leakbench.catalog import StackSpec
from leakbench.catalog.names import conda_name, same_package
from leakbench.files import write_atomically
from leakbench.stacks.builder import pypi, tagged
from leakbench.stacks.builder.base import CondaRecord, ensure_base, forget_solution, records_in
from leakbench.stacks.builder.commands import CommandError, environment
from leakbench.stacks.builder.dates import at_date, date_options
from leakbench.stacks.builder.layers import commit_in, install_pypi, make_top, with_compilers
from leakbench.stacks.builder.release_files import PythonVersion, pin_release
from leakbench.stacks.builder.stand_in import NO_COMPILER
from leakbench.stacks.cache import COMPLETE
from leakbench.stacks.indexes import keep_main_index_only
from leakbench.stacks.interpreter import describe, installed_in
from leakbench.stacks.jobs import LockBuild
from leakbench.stacks.locks.model import CondaPin, Lock, PypiPin
from leakbench.stacks.model import StackError
from leakbench.wording import Progress

_SMALLEST_PART = 5  # packages. Fewer are not worth a file of their own


def build_lock(job: LockBuild, progress: Progress) -> None:
    if job.main_index_only:
        keep_main_index_only()
    try:
        lock = _resolve(job, job.spec, progress)
    except CommandError as error:
        if NO_COMPILER not in str(error):
            raise
        shutil.rmtree(job.folder)
        lock = _resolve(job, with_compilers(job.spec, progress), progress)
    write_atomically(Path(job.folder, COMPLETE), msgspec.json.encode(lock))


def _resolve(job: LockBuild, spec: StackSpec, progress: Progress) -> Lock:
    if job.again:
        forget_solution(spec)
    base = ensure_base(spec, progress)
    conda_parts = _conda_parts(records_in(Path(base.prefix)), spec)
    python, site, env = make_top(base, Path(job.folder))
    interpreter = describe(python, environment(env))
    from_conda = installed_in(interpreter.path)
    commit, library = None, spec.library
    assert library is not None
    if library.repository:
        tagged.copy_package(library, site)
        commit = commit_in(site, library)
        from_conda.pop(canonicalize_name(library.package), None)
        spec = structs.replace(spec, library=None, excludes=(*spec.excludes, library.package))
    pins: list[PypiPin] = []

    def resolve_pypi(frozen: date | None) -> None:
        progress("resolving packages on PyPI")
        dated = structs.replace(spec, frozen=frozen)
        releases = install_pypi(python, site, dated, False, env, from_conda, ["--dry-run"])
        for pin in _pin_releases(releases, interpreter.version[:2], frozen, library.package):
            if pin.is_source:
                progress(f"building {pin.title}, to see what that needs")
                tools = _pin_releases(
                    _tools_that_build(pin, python, env, frozen), interpreter.version[:2], frozen
                )
                pin = structs.replace(pin, build_requirements=tuple(tools))
            pins.append(pin)

    at_date(spec.frozen, resolve_pypi, progress)
    return Lock(conda_parts=conda_parts, pypi=tuple(dict.fromkeys(pins)), commit=commit)


def _pin_releases(
    releases: Iterable[tuple[str, str]], python: PythonVersion, frozen: date | None, undated: str = ""
) -> list[PypiPin]:
    """The files of the package `undated` may have come after `frozen`."""

    def pin(release: tuple[str, str]) -> PypiPin:
        name, version = release
        return pin_release(name, version, python, None if same_package(name, undated) else frozen)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(pin, sorted(releases)))


def _tools_that_build(
    pin: PypiPin, python: Path, env: Mapping[str, str], frozen: date | None
) -> set[tuple[str, str]]:
    """Builds it with an empty cache, in which uv then has unpacked each of its build requirements."""
    cache, target = Path(tempfile.mkdtemp()), tempfile.mkdtemp()
    options = ["--cache-dir", str(cache), "--target", target, "--no-deps", f"--no-binary={pin.name}"]
    options += date_options(frozen, but=[pin.name])
    pypi.uv(["pip", "install", *options, "--", f"{pin.name}==={pin.version}"], python, env)
    tools = {
        (name, distribution.package.version)
        for wheel in cache.glob("archive-v*/*")
        for name, distribution in installed_in([wheel]).items()
        if name != pin.name
    }
    if len(dict(tools)) < len(tools):
        raise StackError(
            f"the build of {pin.title} uses two releases of one tool, which a lock cannot express. Take "
            "the package from conda-forge, or choose a release that has a wheel."
        )
    return tools


def _conda_parts(records: Mapping[str, CondaRecord], spec: StackSpec) -> tuple[tuple[CondaPin, ...], ...]:
    """Splits a base into Python and what each package that was asked for adds, so that bases share parts."""
    asked = {conda_name(text).lower() for text in spec.conda}
    if spec.conda_library:
        asked.add(spec.conda_library.package.lower())
    needs = {name: _with_dependencies(name, records) for name in {"python", *asked} & set(records)}
    left, parts = set(records), []
    for root in sorted(needs, key=lambda name: (name != "python", len(needs[name]), name)):
        if len(added := needs[root] & left) >= _SMALLEST_PART:
            parts.append(sorted(added, key=lambda name: (name != root, name)))
            left -= added
    if left:
        parts.append(sorted(left, key=lambda name: (name not in asked, name)))
    return tuple(tuple(_conda_pin(records[name]) for name in part) for part in parts)


def _with_dependencies(root: str, records: Mapping[str, CondaRecord]) -> set[str]:
    found, waiting = set(), [root]
    while waiting:
        name = waiting.pop()
        if name in records and name not in found:
            found.add(name)
            waiting += map(conda_name, records[name].depends)
    return found


def _conda_pin(record: CondaRecord) -> CondaPin:
    if record.sha256 is None:
        raise StackError(f"conda-forge gives no SHA-256 for {record.name} {record.version}. Choose another.")
    return CondaPin(record.name, record.version, record.build, record.sha256)
