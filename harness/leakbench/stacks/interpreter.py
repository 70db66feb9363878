"""Describes an interpreter from outside: its version and the distributions that it would import."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from email.message import Message
from email.parser import HeaderParser
from importlib.metadata import Distribution, distributions
from pathlib import Path

import msgspec
from msgspec import Struct, structs
from packaging.utils import canonicalize_name

from leakbench.catalog.names import local_path
from leakbench.errors import UsageError
from leakbench.masking import mask
from leakbench.model.terms import Index
from leakbench.stacks import checkout
from leakbench.stacks.cache import store
from leakbench.stacks.model import LOCAL_BUILD, WRONG_APEX, Origin, Package, Stack
from leakbench.stacks.modules import modules_to_protect
from leakbench.stacks.sources import public_url

OLDEST_PYTHON = (3, 7)
ORIGIN_FILE = "leakbench_origin.json"  # in the record of a package that leakbench built
_TIMEOUT_S = 30
_WANTED_HEADER = re.compile(r"^(?:name|version|summary|requires-dist):.*\n(?:[ \t].*\n)*", re.I | re.M)
_MARK = "leakbench:"  # a sitecustomize module may print too
# This has to run on Python 2 as well, so that the user can be told that it is too old. It drops the current
# folder from the path before any import.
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
    editable: Path | None = None  # the folder from which it is imported


class _DirectUrl(Struct):
    """An installer's direct_url.json."""

    url: str = "file:"
    subdirectory: str = ""
    vcs_info: dict[str, str | None] = {}
    dir_info: dict[str, bool] = {}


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
        packages=tuple(map(_as_it_is_now, installed.values())),
        env=_protection_of_release(python.parent.parent),
        built=False,
        warnings=(WRONG_APEX,) if wrong_apex else (),
    )


def _protection_of_release(prefix: Path) -> dict[str, str]:
    """A release that leakbench laid over the user's interpreter must not be shadowed by a checkout either."""
    if prefix.parent != store() / "stacks":
        return {}
    return modules_to_protect([prefix], installed_in(prefix.glob("lib/*/site-packages")))


def _as_it_is_now(installed: Installed) -> Package:
    if not (installed.editable and installed.package.is_local):
        return installed.package
    origin = Origin(None, *checkout.commit_of(checkout.root_of(installed.editable)))
    return structs.replace(installed.package, origin=origin)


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
    said = "".join(f" (it said: {line[:200]})" for line in mask(answer.stderr).strip().splitlines()[-1:])
    raise UsageError(f"{python} is not a working Python{said}. {remedy}")


def installed_in(path: Iterable[str | Path]) -> dict[str, Installed]:
    """By normalised name. As in an import, the first on the path wins."""
    found: dict[str, Installed] = {}
    for distribution in distributions(path=[str(entry) for entry in path]):
        fields = _headers(distribution)
        if not (fields["name"] and fields["version"]):  # what an interrupted pip leaves behind
            continue
        origin, editable = _origin(distribution)
        name = canonicalize_name(str(fields["name"]))
        installed = Installed(
            package=Package(
                name, str(fields["version"]), Index.PYPI, LOCAL_BUILD if origin else None, origin
            ),
            requirements=tuple(fields.get_all("requires-dist", ())),
            summary=str(fields.get("summary", "")),
            compiled="-none-any" not in (distribution.read_text("WHEEL") or ""),
            editable=editable,
        )
        found.setdefault(name, installed)
    return dict(sorted(found.items()))


def _origin(distribution: Distribution) -> tuple[Origin | None, Path | None]:
    # conda's packages name the folder in which they were built, but are releases all the same.
    if (distribution.read_text("INSTALLER") or "").strip() == "conda":
        return None, None
    if text := distribution.read_text(ORIGIN_FILE):
        return msgspec.json.decode(text, type=Origin), None
    text = distribution.read_text("direct_url.json")
    if text is None:
        # `setup.py develop` leaves only an .egg-info, beside the sources.
        folder = Path(str(distribution.locate_file("")))
        if distribution.read_text("SOURCES.txt") and not folder.name.endswith("-packages"):
            for place in (folder, folder.parent):
                if any((place / name).exists() for name in checkout.PROJECT_FILES):
                    return Origin(), place
        return None, None
    try:
        direct = msgspec.json.decode(text, type=_DirectUrl)
    except msgspec.DecodeError:
        return Origin(), None
    commit, vcs = direct.vcs_info.get("commit_id"), direct.vcs_info.get("vcs")
    url = f"{vcs}+{direct.url}" if vcs else direct.url
    if direct.subdirectory:
        url += f"#subdirectory={direct.subdirectory}"
    editable = local_path(direct.url) if direct.dir_info.get("editable") else None
    return Origin(public_url(url, commit), commit, False if commit else None), editable


def _headers(distribution: Distribution) -> Message:
    """Parses only the headers that are used. The README and the licence would take most of the time."""
    try:
        # An old .egg-info may be a file, not a folder.
        text = (
            distribution.read_text("METADATA")
            or distribution.read_text("PKG-INFO")
            or distribution.read_text("")
        )
    except (OSError, ValueError):
        text = None
    headers = (text or "").partition("\n\n")[0]
    return HeaderParser().parsestr("".join(_WANTED_HEADER.findall(headers + "\n")))
