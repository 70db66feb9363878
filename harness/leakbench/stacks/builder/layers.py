"""Puts a stack together: a virtual environment of PyPI packages over a shared conda-forge base."""

import os
import shutil
from pathlib import Path

import msgspec
from msgspec import structs
from packaging.utils import canonicalize_name

from leakbench.catalog import StackSpec
from leakbench.files import write_atomically
from leakbench.stacks.builder import pypi
from leakbench.stacks.builder.base import ensure_base
from leakbench.stacks.builder.commands import CommandError, compile_bytecode, environment, run
from leakbench.stacks.cache import COMPLETE
from leakbench.stacks.freshness import cutoff
from leakbench.stacks.interpreter import Installed, describe, installed_in
from leakbench.stacks.jobs import StackJob, ToolsJob
from leakbench.stacks.model import Progress, Stack
from leakbench.terms import Index

_COMPILERS = "cxx-compiler"  # C as well


def build_stack(job: StackJob, progress: Progress) -> None:
    folder = Path(job.folder)
    try:
        stack = _assemble(folder, job.spec, job.exact, progress)
    except CommandError as error:
        if pypi.NO_COMPILER not in error.output:
            raise
        progress("a package has no wheel, so adding conda-forge's compilers")
        shutil.rmtree(folder)
        spec = structs.replace(job.spec, conda=tuple(sorted({*job.spec.conda, _COMPILERS})))
        stack = _assemble(folder, spec, job.exact, progress)
    write_atomically(folder / COMPLETE, msgspec.json.encode(stack, enc_hook=str))


def build_tools(job: ToolsJob, progress: Progress) -> None:
    folder, python = Path(job.folder), Path(job.python)
    present = installed_in(describe(python, os.environ | job.env).path).values()
    progress(f"installing {', '.join(job.tools)}")
    with pypi.standing_in(folder, present):
        pypi.install(python, job.tools, ["--target", folder, "--only-binary", ":all:"], job.env, pins=present)
    compile_bytecode(python, folder)
    write_atomically(folder / COMPLETE, msgspec.json.encode(job.tools))


def _assemble(folder: Path, spec: StackSpec, exact: bool, progress: Progress) -> Stack:
    base = ensure_base(spec, progress)
    base_bin, python = Path(base.prefix) / "bin", folder / "bin" / "python"
    env = base.env | {"PATH": f"{python.parent}{os.pathsep}{base_bin}", "PYTHONNOUSERSITE": "1"}
    run(
        [base_bin / "python", "-I", "-m", "venv", "--without-pip", "--system-site-packages", folder],
        environment(env),
    )
    interpreter = describe(python, environment(env))
    site = folder / "lib" / "python{}.{}".format(*interpreter.version) / "site-packages"
    if spec.pypi or (spec.library and spec.library.index is Index.PYPI):
        progress("installing packages from PyPI")
        _install_pypi(python, site, spec, exact, env, installed_in(interpreter.path))
        compile_bytecode(python, site)
    return Stack(
        python=python,
        python_version=".".join(map(str, interpreter.version)),
        packages=(*base.packages, *(one.package for one in installed_in([site]).values())),
        env=env,
    )


def _install_pypi(
    python: Path,
    site: Path,
    spec: StackSpec,
    exact: bool,
    env: dict[str, str],
    from_conda: dict[str, Installed],
) -> None:
    if exact:
        if spec.pypi:
            pypi.install(python, spec.pypi, ["--no-deps"], env)
        return
    options = ["--exclude-newer", cutoff(spec.frozen).isoformat()] if spec.frozen else []
    requirements, excludes, alone = list(spec.pypi), list(spec.excludes), []
    if (library := spec.library) and library.index is Index.PYPI:
        name = canonicalize_name(library.package)
        from_conda.pop(name, None)  # the library under test is the one thing that may hide conda's copy
        wanted = f"{name}=={library.version}" if library.version else name
        if library.version and spec.frozen:
            options += ["--exclude-newer-package", f"{name}=false"]
        if library.dependencies:
            requirements.append(wanted)
        else:
            alone, excludes = [wanted], [*excludes, name]
    # conda's compiled packages are linked against each other, so only its pure-Python ones may be hidden.
    pins = [one for one in from_conda.values() if one.compiled]
    with pypi.standing_in(site, from_conda.values()):
        if requirements:
            pypi.install(python, requirements, options, env, excludes, pins)
        if alone:
            pypi.install(python, alone, [*options, "--no-deps"], env)
