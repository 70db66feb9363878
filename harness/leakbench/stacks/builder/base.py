"""A stack's lower layer: a conda-forge prefix, shared by every stack that resolves to the same packages."""

import os
import shutil
from pathlib import Path

import msgspec
from msgspec import Struct

from leakbench.catalog import StackSpec
from leakbench.files import write_atomically
from leakbench.model.terms import Index
from leakbench.stacks.builder.commands import compile_bytecode, run
from leakbench.stacks.cache import COMPLETE, generation, key_of, locked, store
from leakbench.stacks.model import Package
from leakbench.wording import Progress

_ACTIVATE = """
for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$script"; done >/dev/null 2>&1
"$CONDA_PREFIX"/bin/python -I -c 'import json, os; print(json.dumps(dict(os.environ)))'
"""
_OF_THE_SHELL = ("PATH", "PWD", "OLDPWD", "SHLVL", "_", "LC_CTYPE")


class Base(Struct, frozen=True):
    prefix: str
    packages: tuple[Package, ...]
    env: dict[str, str]  # what activating it sets


def ensure_base(spec: StackSpec, progress: Progress) -> Base:
    request = key_of(spec.python, spec.frozen, spec.conda, spec.conda_library) + generation(spec.frozen)
    solved = store() / "solved" / request  # a file with the prefix's name, which saves solving again
    with locked(solved, progress):
        if not (solved.exists() and (store() / "bases" / solved.read_text() / COMPLETE).exists()):
            write_atomically(solved, _build(spec, progress).name)
    return msgspec.json.decode((store() / "bases" / solved.read_text() / COMPLETE).read_bytes(), type=Base)


def _build(spec: StackSpec, progress: Progress) -> Path:
    from leakbench.stacks import conda

    progress("resolving packages on conda-forge")
    records = conda.solve(spec)
    packages = tuple(
        Package(record.name.normalized, str(record.version), Index.CONDA, str(record.build))
        for record in records
    )
    prefix = store() / "bases" / key_of(packages)
    with locked(prefix, progress):
        if not (prefix / COMPLETE).exists():
            progress(f"installing {len(records)} packages from conda-forge")
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                conda.install(records, prefix)
                progress("compiling bytecode")
                compile_bytecode(prefix / "bin" / "python", prefix / "lib")
                write_atomically(
                    prefix / COMPLETE, msgspec.json.encode(Base(str(prefix), packages, _activate(prefix)))
                )
            except Exception:
                shutil.rmtree(prefix, ignore_errors=True)
                raise
    return prefix


def _activate(prefix: Path) -> dict[str, str]:
    start = {"CONDA_PREFIX": str(prefix), "PATH": f"{prefix / 'bin'}{os.pathsep}{os.defpath}"}
    env = msgspec.json.decode(run(["bash", "-c", _ACTIVATE], start).splitlines()[-1], type=dict[str, str])
    return {name: value for name, value in env.items() if name not in _OF_THE_SHELL}
