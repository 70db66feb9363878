"""Installs PyPI packages with uv, beside packages that lie elsewhere on the interpreter's path."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from leakbench.stacks.builder import stand_in
from leakbench.stacks.builder.commands import CommandError, environment, run
from leakbench.stacks.builder.toolchain import system_has_compiler
from leakbench.stacks.cache import store
from leakbench.stacks.indexes import user_indexes, uv_config, uv_environment
from leakbench.stacks.interpreter import Installed
from leakbench.stacks.listing import scattered_wheels

_COMPILERS = {"CC": "cc", "CXX": "c++"}
_ADDED = re.compile(r"(?m)^ \+ (\S+)==(\S+)")


def install(
    python: Path,
    requirements: Sequence[str],
    options: Sequence[str | Path],
    stack_env: Mapping[str, str],
    excludes: Iterable[str] = (),
    pins: Iterable[Installed] = (),
) -> list[tuple[str, str]]:
    """Returns the name and version of each package that it added, or that a dry run would add."""
    if not requirements:
        return []
    pinned = [
        f"{distribution.package.name}=={distribution.package.version}"
        for distribution in pins
        if _is_versioned(distribution)
    ]
    command = [
        *("pip", "install", "--link-mode", "hardlink"),
        *("--excludes", list_file("excludes.txt", ["apex", *excludes])),
        *(("--constraints", list_file("pins.txt", pinned)) if pinned else ()),
        *options,
    ]
    links = None
    if user_indexes().are_merged and "--dry-run" not in options:
        # uv takes a version's files from one index, where pip takes the best file of all. A page of links
        # to the others lets uv make pip's choice.
        plan = uv([*command, "--dry-run", "--", *requirements], python, stack_env)
        if page := scattered_wheels(_ADDED.findall(plan)):
            links = Path(tempfile.gettempdir(), list_file("wheels.html", page)).as_uri()
    return _ADDED.findall(uv([*command, "--", *requirements], python, stack_env, links))


def uv(
    arguments: Sequence[str | Path],
    python: Path,
    stack_env: Mapping[str, str],
    links: str | None = None,
    own: bool = False,
) -> str:
    """Runs uv. With `own`, a build for the user's own interpreter may use the system's compilers."""
    env = uv_environment(environment(stack_env), links)
    prefix = Path(stack_env.get("CONDA_PREFIX", os.devnull))
    compilers = {name: command for name, command in _COMPILERS.items() if (prefix / "bin" / command).exists()}
    if own and not stack_env:
        lacks_a_compiler = not system_has_compiler(env)
    else:
        lacks_a_compiler = compilers != _COMPILERS
    if lacks_a_compiler:
        env = stand_in.with_stand_in(env)
    env |= compilers
    # A compiled wheel keeps the RPATH of its prefix and crashes in another, so it is never shared.
    env["UV_CACHE_DIR"] = str(prefix / "uv-cache" if compilers else store() / "uv")
    env |= {"UV_PYTHON": str(python), "UV_PYTHON_DOWNLOADS": "never"}
    # With a file named, uv looks for no other: neither the user's, nor that of a project around the cache.
    config = list_file("settings.toml", uv_config())
    try:
        output = run([find_uv_bin(), "--color", "never", "--config-file", config, *arguments], env)
    except CommandError as error:
        if lacks_a_compiler and stand_in.was_called():  # the build may have kept that to itself
            raise CommandError(f"{error}\n{stand_in.NO_COMPILER}") from None
        raise
    if lacks_a_compiler:
        stand_in.refuse_fallbacks(output, python)
    return output


@contextmanager
def standing_in(site: Path, installed: Iterable[Installed]) -> Iterator[None]:
    """Makes uv treat `installed` as present, with temporary empty records in the one folder that it reads."""
    records = []
    for distribution in filter(_is_versioned, installed):
        name, version = distribution.package.name, Version(distribution.package.version)
        record = site / f"{name.replace('-', '_')}-{version}.dist-info"
        record.mkdir(parents=True)
        # Its plain dependencies are met already, in conda's own way. Its extras may not be.
        extras = [f"Requires-Dist: {text}\n" for text in distribution.requirements if "extra ==" in text]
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


def list_file(name: str, lines: Iterable[str]) -> str:
    """Writes a file for uv, and returns a relative name, because uv splits these paths at spaces."""
    (Path(tempfile.gettempdir()) / name).write_text("".join(f"{line}\n" for line in lines))
    return name
