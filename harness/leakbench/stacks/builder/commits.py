"""Builds the wheel of a commit, and the overlays that put it and its requirements on a stack."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from leakbench.files import write_atomically, write_json
from leakbench.stacks.builder import local, pypi
from leakbench.stacks.builder.additions import inherit_packages
from leakbench.stacks.builder.commands import CommandError, compile_bytecode, environment, make_venv
from leakbench.stacks.builder.dates import at_date, date_options
from leakbench.stacks.builder.stand_in import NO_COMPILER
from leakbench.stacks.cache import COMPLETE
from leakbench.stacks.checkout import PROJECT_FILES
from leakbench.stacks.interpreter import ORIGIN_FILE, describe, installed_in
from leakbench.stacks.jobs import OverlayBuild, WheelBuild
from leakbench.stacks.model import CompilerNeeded, Stack, StackError
from leakbench.stacks.trees import check_out
from leakbench.wording import Progress


def build_wheel(job: WheelBuild, progress: Progress) -> None:
    def build(frozen: date | None) -> None:
        work = Path(tempfile.mkdtemp())
        check_out(job.trees, work / "source")
        project = work / "source" / job.subdirectory
        if not any((project / name).exists() for name in PROJECT_FILES):
            raise StackError("it has no pyproject.toml or setup.py.")
        wheel = local.build_wheel(project, work, Path(job.python), date_options(frozen), job.env)
        shutil.move(wheel, job.folder)

    with _asking_for_compilers(job.env):
        at_date(job.frozen, build, progress)
    write_json(Path(job.folder, COMPLETE), {})


def build_overlay(job: OverlayBuild, progress: Progress) -> None:
    folder = Path(job.folder)
    python = folder / "bin" / "python"
    interpreter = describe(Path(job.python), environment(job.env))
    site = make_venv(Path(job.python), folder)

    def install(frozen: date | None) -> None:
        options = date_options(frozen)
        beneath = installed_in(interpreter.path)
        # conda's compiled packages are linked against each other, so none of them may be hidden.
        from_conda = installed_in(Path(job.env.get("CONDA_PREFIX", os.devnull)).glob("lib/*/site-packages"))
        pins = [beneath[name] for name in from_conda if name in beneath and beneath[name].compiled]
        with pypi.standing_in(site, beneath.values()):
            pypi.install(python, job.required, options, job.env, job.excludes, pins)
        for text in job.if_missing:
            added = installed_in([site])
            present = beneath | added
            if canonicalize_name(Requirement(text).name) not in present:
                with pypi.standing_in(site, [beneath[name] for name in beneath if name not in added]):
                    pypi.install(python, [text], options, job.env, job.excludes, present.values())

    if job.wheel:
        pypi.uv(["pip", "install", "--no-cache", "--no-deps", "--", job.wheel], python, job.env)
        for record in site.glob("*.dist-info"):
            write_json(record / ORIGIN_FILE, job.origin)
    with _asking_for_compilers(job.env):
        warnings = at_date(job.frozen, install, progress)
    compile_bytecode(python, site)
    inherit_packages(site, interpreter.path)
    overlay = Stack(
        python=python,
        python_version=".".join(map(str, interpreter.version)),
        packages=tuple(distribution.package for distribution in installed_in([site]).values()),
        env={"PATH": str(python.parent), "CONDA_PREFIX": job.env.get("CONDA_PREFIX", "")},
        warnings=warnings,
    )
    write_atomically(folder / COMPLETE, msgspec.json.encode(overlay, enc_hook=str))


@contextmanager
def _asking_for_compilers(stack_env: Mapping[str, str]) -> Iterator[None]:
    """Only a stack can be given compilers. The user's own interpreter has no such environment."""
    try:
        yield
    except CommandError as error:
        if stack_env and NO_COMPILER in str(error):
            raise CompilerNeeded("it needs a compiler.") from None
        raise
