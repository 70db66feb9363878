"""Puts a stack together: a virtual environment of PyPI packages over a shared conda-forge base."""

import os
import shutil
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import msgspec
from msgspec import structs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from leakbench.catalog import Library, StackSpec
from leakbench.catalog.names import Source, same_package, source_of
from leakbench.errors import MachineError
from leakbench.files import write_atomically
from leakbench.model.terms import Index
from leakbench.stacks.builder import from_lock, local, pypi, tagged
from leakbench.stacks.builder.base import Base, ensure_base, ensure_locked_base
from leakbench.stacks.builder.commands import CommandError, compile_bytecode, environment, make_venv
from leakbench.stacks.builder.dates import at_date, date_options
from leakbench.stacks.builder.stand_in import NO_COMPILER
from leakbench.stacks.cache import COMPLETE
from leakbench.stacks.interpreter import Installed, describe, installed_in
from leakbench.stacks.jobs import StackBuild
from leakbench.stacks.locks.model import LOCK_AGAIN
from leakbench.stacks.model import COMPILERS, Stack, StackError, source_key
from leakbench.stacks.sources import Snapshot
from leakbench.wording import Progress


def build_stack(job: StackBuild, progress: Progress) -> None:
    folder = Path(job.folder)
    try:
        stack = _assemble(job, job.spec, progress)
    except CommandError as error:
        if job.lock or NO_COMPILER not in str(error):  # a lock has the compilers that it needs
            raise
        shutil.rmtree(folder)
        stack = _assemble(job, with_compilers(job.spec, progress), progress)
    write_atomically(folder / COMPLETE, msgspec.json.encode(stack, enc_hook=str))


def with_compilers(spec: StackSpec, progress: Progress) -> StackSpec:
    progress("adding conda-forge's compilers, because a package has to be compiled")
    return structs.replace(spec, conda=tuple(sorted({*spec.conda, COMPILERS})))


def make_top(base: Base, folder: Path) -> tuple[Path, Path, dict[str, str]]:
    """Makes an empty environment over the base. Returns its Python, its site-packages and its variables."""
    base_bin, python = Path(base.prefix) / "bin", folder / "bin" / "python"
    env = base.env | {"PATH": f"{python.parent}{os.pathsep}{base_bin}", "PYTHONNOUSERSITE": "1"}
    return python, make_venv(base_bin / "python", folder, "--system-site-packages"), env


def commit_in(site: Path, library: Library) -> str | None:
    """The commit from which the library was copied."""
    origin = installed_in([site])[canonicalize_name(library.package)].package.origin
    return origin.commit if origin else None


def _assemble(job: StackBuild, spec: StackSpec, progress: Progress) -> Stack:
    folder, exact, lock = Path(job.folder), job.exact, job.lock
    conda = [pin.name for pin in lock.conda] if lock else spec.conda
    if " " in str(folder) and any(text.startswith(COMPILERS) for text in conda):
        raise MachineError(
            "a package has to be compiled, and conda-forge's compilers cannot work in a path with a space. "
            "Set LEAKBENCH_CACHE to a folder without one."
        )
    if lock:
        base = ensure_locked_base(lock.conda, progress)
    else:
        base = ensure_base(structs.replace(spec, frozen=None, library=None) if exact else spec, progress)
    python, site, env = make_top(base, folder)
    interpreter = describe(python, environment(env))
    warnings: tuple[str, ...] = ()
    wheels: dict[Snapshot, Source] = {}
    if spec.pypi or (spec.library and spec.library.index is Index.PYPI):
        from_conda = installed_in(interpreter.path)
        if (library := spec.library) and library.repository:
            if not any(
                same_package(snapshot.source.name or "", library.package) for snapshot in job.snapshots
            ):
                progress(f"fetching {library.package} from its repository")
                tagged.copy_package(library, site)
                if lock and (commit := commit_in(site, library)) != lock.commit:
                    raise StackError(
                        f"the tag of {library.package} {library.version} has moved from the locked commit "
                        f"{lock.commit} to {commit}. {LOCK_AGAIN}"
                    )
            from_conda.pop(canonicalize_name(library.package), None)
            spec = structs.replace(spec, library=None, excludes=(*spec.excludes, library.package))

        def install(frozen: date | None) -> None:
            for snapshot in job.snapshots:
                progress("building local code")
                wheels[snapshot] = local.install_wheel(snapshot, python, date_options(frozen), env)
                from_conda.pop(str(wheels[snapshot].name), None)  # it hides conda's copy
            progress("installing packages from PyPI")
            wanted = [*(text for text in spec.pypi if not source_of(text)), *map(str, wheels.values())]
            with_wheels = structs.replace(spec, pypi=tuple(wanted), frozen=frozen)
            install_pypi(python, site, with_wheels, exact, env, from_conda)

        if lock:
            progress("installing packages from PyPI")
            from_lock.install(lock.pypi, python, interpreter.version[:2], env)
        else:
            warnings = at_date(spec.frozen, install, progress)
        compile_bytecode(python, site)
        _load_first(Path(base.prefix, "lib", "libstdc++.so.6"), site)
    return Stack(
        python=python,
        python_version=".".join(map(str, interpreter.version)),
        packages=(*base.packages, *(distribution.package for distribution in installed_in([site]).values())),
        env=env,
        warnings=warnings,
        names={source_key(snapshot.source): str(wheel.name) for snapshot, wheel in wheels.items()},
    )


def _load_first(library: Path, site: Path) -> None:
    """Loads conda's copy of a shared library when the interpreter starts.

    Otherwise a wheel could load the system's copy first, which is too old for conda's packages.
    """
    if library.exists():
        (site / "leakbench.pth").write_text(f"import ctypes; ctypes.CDLL({str(library)!a})\n")


def install_pypi(
    python: Path,
    site: Path,
    spec: StackSpec,
    exact: bool,
    env: dict[str, str],
    from_conda: dict[str, Installed],
    more_options: Sequence[str] = (),
) -> list[tuple[str, str]]:
    """Returns the name and version of each package that it added."""
    if exact:
        options = date_options(spec.frozen, but=[Requirement(text).name for text in spec.pypi])
        return pypi.install(python, spec.pypi, [*options, *more_options, "--no-deps"], env)
    options = date_options(spec.frozen)
    requirements, excludes, alone = list(spec.pypi), list(spec.excludes), []
    if (library := spec.library) and library.index is Index.PYPI:
        name = canonicalize_name(library.package)
        from_conda.pop(name, None)  # the library under test may hide conda's copy
        wanted = f"{name}=={library.version}" if library.version else name
        if library.version and spec.frozen:
            options = date_options(spec.frozen, but=[name])
            # Without a date limit, uv could pick PyTorch's undated CPU build instead of the CUDA release.
            if name.startswith("torch") and "+" not in library.version:
                wanted += f",!={library.version}+cpu"
        if library.dependencies:
            requirements.append(wanted)
        else:
            alone, excludes = [wanted], [*excludes, name]
    # conda's compiled packages are linked against each other, so only its pure-Python ones may be hidden.
    pins = [distribution for distribution in from_conda.values() if distribution.compiled]
    with pypi.standing_in(site, from_conda.values()):
        added = pypi.install(python, requirements, [*options, *more_options], env, excludes, pins)
        return added + pypi.install(python, alone, [*options, *more_options, "--no-deps"], env)
