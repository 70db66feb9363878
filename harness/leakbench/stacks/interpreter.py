"""Describes an interpreter from outside: its version and the distributions that it would import."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from email.message import Message
from email.parser import HeaderParser
from importlib.metadata import Distribution, distributions
from pathlib import Path

import msgspec
from msgspec import Struct
from packaging.utils import canonicalize_name

from leakbench.errors import UsageError
from leakbench.stacks.model import LOCAL_BUILD, WRONG_APEX, Package, Stack
from leakbench.terms import Index

OLDEST_PYTHON = (3, 7)
_TIMEOUT_S = 30
_MARK = "leakbench:"  # a sitecustomize module may print too
# Python 2 must run it, to be told that it is too old. The current folder is dropped before any import.
_QUESTION = (
    "import sys; sys.path = [entry for entry in sys.path if entry]; import json; "
    f"print('\\n{_MARK}' + json.dumps(dict(version=sys.version_info[:3], path=sys.path)))"
)


class Interpreter(Struct, frozen=True):
    version: tuple[int, int, int]
    path: list[str]


class Installed(Struct, frozen=True):
    package: Package
    requirements: tuple[str, ...]
    summary: str
    compiled: bool  # or not known to be pure Python


def own_stack(python: Path) -> Stack:
    # Not resolved: a virtual environment's python is a link, and its target has other packages.
    python = Path(shutil.which(python.expanduser()) or python.expanduser()).absolute()
    interpreter = describe(python, os.environ)
    version = ".".join(map(str, interpreter.version))
    if interpreter.version < OLDEST_PYTHON:
        raise UsageError(f"{python} is Python {version}. Choose Python 3.7 or later.")
    installed = installed_in(interpreter.path)
    wrong_apex = "apex" in installed and "pyramid" in installed["apex"].summary.lower()
    return Stack(
        python=python,
        python_version=version,
        packages=tuple(one.package for one in installed.values()),
        built=False,
        warnings=(WRONG_APEX,) if wrong_apex else (),
    )


def describe(python: Path, env: Mapping[str, str]) -> Interpreter:
    remedy = "Give the path of a Python interpreter, such as .venv/bin/python."
    try:
        answer = subprocess.run(
            [python, "-c", _QUESTION],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except OSError as error:
        cause = "it is a folder" if python.is_dir() else error.strerror
        raise UsageError(f"Cannot run {python}: {cause}. {remedy}") from None
    except subprocess.TimeoutExpired:
        raise UsageError(f"{python} did not answer in {_TIMEOUT_S} s. {remedy}") from None
    for line in answer.stdout.splitlines():
        if line.startswith(_MARK):
            return msgspec.json.decode(line.removeprefix(_MARK), type=Interpreter)
    said = "".join(f" (it said: {line[:200]})" for line in answer.stderr.strip().splitlines()[-1:])
    raise UsageError(f"{python} is not a working Python{said}. {remedy}")


def installed_in(path: Iterable[str | Path]) -> dict[str, Installed]:
    """By normalised name. As in an import, the first on the path wins."""
    found: dict[str, Installed] = {}
    for distribution in distributions(path=[str(entry) for entry in path]):
        fields = _headers(distribution)
        if not (fields["name"] and fields["version"]):  # what an interrupted pip leaves behind
            continue
        # conda's packages name the folder in which they were built, but are releases all the same.
        from_conda = (distribution.read_text("INSTALLER") or "").strip() == "conda"
        local = distribution.read_text("direct_url.json") is not None and not from_conda
        name = canonicalize_name(str(fields["name"]))
        installed = Installed(
            package=Package(name, str(fields["version"]), Index.PYPI, LOCAL_BUILD if local else None),
            requirements=tuple(fields.get_all("requires-dist", ())),
            summary=str(fields.get("summary", "")),
            compiled="-none-any" not in (distribution.read_text("WHEEL") or ""),
        )
        found.setdefault(name, installed)
    return dict(sorted(found.items()))


def _headers(distribution: Distribution) -> Message:
    """Without the README that follows them, which is most of the time that parsing takes."""
    try:
        # An old .egg-info may be a file, not a folder.
        text = (
            distribution.read_text("METADATA")
            or distribution.read_text("PKG-INFO")
            or distribution.read_text("")
        )
    except (OSError, ValueError):
        text = None
    return HeaderParser().parsestr((text or "").partition("\n\n")[0])
