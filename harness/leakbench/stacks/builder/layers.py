"""Puts a stack together: a virtual environment of PyPI packages over a shared conda-forge base."""

import os
import shutil
from datetime import date
from pathlib import Path

import msgspec
from msgspec import structs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from leakbench.catalog import StackSpec
from leakbench.catalog.names import Source, same_package, source_of
from leakbench.errors import MachineError
from leakbench.files import write_atomically
from leakbench.model.terms import Index
from leakbench.stacks.builder import local, pypi, tagged
from leakbench.stacks.builder.base import ensure_base
from leakbench.stacks.builder.commands import CommandError, compile_bytecode, environment, make_venv
from leakbench.stacks.builder.dates import at_date, date_options
from leakbench.stacks.builder.stand_in import NO_COMPILER
from leakbench.stacks.cache import COMPLETE
from leakbench.stacks.interpreter import Installed, describe, installed_in
from leakbench.stacks.jobs import StackBuild
from leakbench.stacks.model import COMPILERS, Stack, source_key
from leakbench.stacks.sources import Snapshot
from leakbench.wording import Progress


def build_stack(job: StackBuild, progress: Progress) -> None:
    folder = Path(job.folder)
    try:
        stack = _assemble(job, job.spec, progress)
    except CommandError as error:
        if NO_COMPILER not in str(error):
            raise
        progress("adding conda-forge's compilers, because a package has to be compiled")
        shutil.rmtree(folder)
        spec = structs.replace(job.spec, conda=tuple(sorted({*job.spec.conda, COMPILERS})))
        stack = _assemble(job, spec, progress)
    write_atomically(folder / COMPLETE, msgspec.json.encode(stack, enc_hook=str))


def _assemble(job: StackBuild, spec: StackSpec, progress: Progress) -> Stack:
    folder, exact = Path(job.folder), job.exact
    if " " in str(folder) and any(text.startswith(COMPILERS) for text in spec.conda):
        raise MachineError(
            "a package has to be compiled, and conda-forge's compilers cannot work in a path with a space. "
            "Set LEAKBENCH_CACHE to a folder without one."
        )
    base = ensure_base(structs.replace(spec, frozen=None, library=None) if exact else spec, progress)
    base_bin, python = Path(base.prefix) / "bin", folder / "bin" / "python"
    env = base.env | {"PATH": f"{python.parent}{os.pathsep}{base_bin}", "PYTHONNOUSERSITE": "1"}
    site = make_venv(base_bin / "python", folder, "--system-site-packages")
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
            _install_pypi(python, site, with_wheels, exact, env, from_conda)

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


def _install_pypi(
    python: Path,
    site: Path,
    spec: StackSpec,
    exact: bool,
    env: dict[str, str],
    from_conda: dict[str, Installed],
) -> None:
    if exact:
        options = date_options(spec.frozen, but=[Requirement(text).name for text in spec.pypi])
        pypi.install(python, spec.pypi, [*options, "--no-deps"], env)
        return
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
        pypi.install(python, requirements, options, env, excludes, pins)
        pypi.install(python, alone, [*options, "--no-deps"], env)
