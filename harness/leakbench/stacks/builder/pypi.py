"""Installs PyPI packages with uv, beside packages that lie elsewhere on the interpreter's path."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from leakbench.stacks.builder.commands import environment, run
from leakbench.stacks.cache import store
from leakbench.stacks.indexes import uv_environment
from leakbench.stacks.interpreter import Installed

# What a build finds in place of a compiler when the stack has none. The system's is never used.
NO_COMPILER = "leakbench-has-no-compiler-in-this-stack"
_COMPILERS = {"CC": "cc", "CXX": "c++"}
# The caller's preferences for their own projects would change what a specification means.
_NOT_INHERITED = (
    "UV_CONSTRAINT",
    "UV_OVERRIDE",
    "UV_EXCLUDE",
    "UV_RESOLUTION",
    "UV_PRERELEASE",
    "UV_PYTHON",
    "UV_SYSTEM_PYTHON",
    "UV_MANAGED_PYTHON",
    "UV_REQUIRE_HASHES",
    "UV_TORCH_BACKEND",
    "UV_COMPILE_BYTECODE",
    "UV_NO_CACHE",
)


def install(
    python: Path,
    requirements: Sequence[str],
    options: Sequence[str | Path],
    stack_env: Mapping[str, str],
    excludes: Iterable[str] = (),
    pins: Iterable[Installed] = (),
) -> None:
    if not requirements:
        return
    env = {
        name: value for name, value in environment(stack_env).items() if not name.startswith(_NOT_INHERITED)
    }
    prefix = Path(stack_env.get("CONDA_PREFIX", os.devnull))
    compilers = {name: command for name, command in _COMPILERS.items() if (prefix / "bin" / command).exists()}
    env |= dict.fromkeys(_COMPILERS, NO_COMPILER) | compilers
    # A compiled wheel keeps the RPATH of its prefix and crashes in another, so it is never shared.
    cache = prefix / "uv-cache" if compilers else store() / "uv"
    pinned = [f"{one.package.name}=={one.package.version}" for one in pins if _is_versioned(one)]
    run(
        [
            *(find_uv_bin(), "pip", "install", "--python", python, "--cache-dir", cache, "--color", "never"),
            *("--no-python-downloads", "--link-mode", "hardlink", "--resolution", "highest"),
            *("--excludes", _list_file("excludes.txt", ["apex", *excludes])),
            *(("--constraints", _list_file("pins.txt", pinned)) if pinned else ()),
            *options,
            *("--", *requirements),
        ],
        env | uv_environment(),
    )


@contextmanager
def standing_in(site: Path, installed: Iterable[Installed]) -> Iterator[None]:
    """uv looks at one folder only. Empty records there make it take `installed` as present."""
    records = []
    for one in filter(_is_versioned, installed):
        name, version = one.package.name, Version(one.package.version)
        record = site / f"{name.replace('-', '_')}-{version}.dist-info"
        record.mkdir(parents=True)
        # Its plain dependencies are met already, in conda's own way. Its extras may not be.
        extras = [f"Requires-Dist: {text}\n" for text in one.requirements if "extra ==" in text]
        (record / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{''.join(extras)}"
        )
        (record / "RECORD").write_text(f"{record.name}/METADATA,,\n{record.name}/RECORD,,\n")
        records.append(record)
    try:
        yield
    finally:
        for record in records:
            if record.exists() and not (record / "INSTALLER").exists():  # uv may have replaced it
                shutil.rmtree(record)


def _is_versioned(installed: Installed) -> bool:
    try:
        Version(installed.package.version)
    except InvalidVersion:
        return False
    return True


def _list_file(name: str, lines: Iterable[str]) -> str:
    """Named relative to the command's folder, because uv splits these options' paths at spaces."""
    (Path(tempfile.gettempdir()) / name).write_text("".join(f"{line}\n" for line in lines))
    return name
