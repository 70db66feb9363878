"""A stack's lower layer: a conda-forge prefix, shared by every stack that resolves to the same packages."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from leakbench.catalog import StackSpec
from leakbench.files import write_atomically
from leakbench.model.terms import Index
from leakbench.stacks.builder.commands import compile_bytecode, run
from leakbench.stacks.cache import COMPLETE, generation, key_of, locked, store
from leakbench.stacks.locks.model import CondaPin
from leakbench.stacks.model import Package, StackError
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


class CondaRecord(Struct, frozen=True):
    """The fields needed here from a package's file in conda-meta."""

    name: str
    version: str
    build: str
    sha256: str | None = None
    depends: tuple[str, ...] = ()


def ensure_base(spec: StackSpec, progress: Progress) -> Base:
    solved = _solution_file(spec)
    with locked(solved, progress):
        if not (solved.exists() and (store() / "bases" / solved.read_text() / COMPLETE).exists()):
            write_atomically(solved, _solve_and_build(spec, progress).name)
    return _read(store() / "bases" / solved.read_text())


def ensure_locked_base(pins: Sequence[CondaPin], progress: Progress) -> Base:
    """It is the same prefix as that of a stack without a lock which resolves to these packages."""

    def install(prefix: Path) -> None:
        from leakbench.stacks import conda

        conda.install_locked(pins, prefix)

    packages = tuple(Package(pin.name, pin.version, Index.CONDA, pin.build) for pin in pins)
    prefix = _ensure_prefix(packages, install, progress)
    records = records_in(prefix)
    for pin in pins:
        if records[pin.name].sha256 != pin.sha256:
            raise StackError(
                f"the cache has {pin.title} from another file than the locked one. Run `leakbench cache "
                "--clear`, so that it is fetched again."
            )
    return _read(prefix)


def forget_solution(spec: StackSpec) -> None:
    _solution_file(spec).unlink(missing_ok=True)


def records_in(prefix: Path) -> dict[str, CondaRecord]:
    files = prefix.glob("conda-meta/*.json")
    records = [msgspec.json.decode(file.read_bytes(), type=CondaRecord) for file in files]
    return {record.name: record for record in records}


def _solution_file(spec: StackSpec) -> Path:
    """A file with the prefix's name, which saves solving again."""
    request = key_of(spec.python, spec.frozen, spec.conda, spec.conda_library) + generation(spec.frozen)
    return store() / "solved" / request


def _read(prefix: Path) -> Base:
    return msgspec.json.decode((prefix / COMPLETE).read_bytes(), type=Base)


def _solve_and_build(spec: StackSpec, progress: Progress) -> Path:
    from leakbench.stacks import conda

    progress("resolving packages on conda-forge")
    records = conda.solve(spec)
    packages = tuple(
        Package(record.name.normalized, str(record.version), Index.CONDA, str(record.build))
        for record in records
    )
    return _ensure_prefix(packages, lambda prefix: conda.install(records, prefix), progress)


def _ensure_prefix(
    packages: tuple[Package, ...], install: Callable[[Path], None], progress: Progress
) -> Path:
    prefix = store() / "bases" / key_of(packages)
    with locked(prefix, progress):
        if not (prefix / COMPLETE).exists():
            progress(f"installing {len(packages)} packages from conda-forge")
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                install(prefix)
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
