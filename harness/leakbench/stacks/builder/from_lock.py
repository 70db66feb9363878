"""Installs the PyPI files that a lock names, and no others."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from html import escape
from pathlib import Path

from leakbench.errors import MachineError
from leakbench.stacks.builder import pypi
from leakbench.stacks.builder.commands import CommandError
from leakbench.stacks.builder.reasons import explain
from leakbench.stacks.builder.release_files import (
    PythonVersion,
    file_for_this_machine,
    sha256_of,
    this_glibc,
    usable_files,
)
from leakbench.stacks.locks.model import LOCK_AGAIN, WITHOUT_THE_LOCK, PypiPin
from leakbench.stacks.model import StackError

_CHANGED = re.compile(r"Hash mismatch for `([^`]+)`")
_GONE = re.compile(
    r"Failed to (?:download|fetch)[^`]*`([\w.-]+==[^`]+)`(?:(?!==).)*\b(?:404|410) ", re.DOTALL
)
_NOT_LISTED = re.compile(r"No solution found|can't be installed because")


def install(
    pins: Sequence[PypiPin], python: Path, python_version: PythonVersion, env: Mapping[str, str]
) -> None:
    # Source packages go apart from each other where they were built with different tools.
    groups: dict[tuple[bool, tuple[PypiPin, ...]], list[PypiPin]] = defaultdict(list)
    for pin in pins:
        groups[pin.is_source, pin.build_requirements].append(pin)
    for (is_source, tools), group in groups.items():
        arguments = ["pip", "install", "--link-mode", "hardlink", "--no-deps", "--require-hashes"]
        arguments += ["--requirements", pypi.list_file("locked.txt", map(_requirement, group))]
        if is_source:
            arguments += [f"--no-binary={pin.name}" for pin in (*group, *tools) if pin.is_source]
            arguments += ["--build-constraints", pypi.list_file("tools.txt", map(_requirement, tools))]
        else:
            arguments += ["--only-binary", ":all:"]
        try:
            pypi.uv(arguments, python, env)
        except CommandError as error:
            if not _is_about_a_file(str(error)):
                raise
            # uv takes a release's files from one index, and guesses among those that are listed without a
            # hash. So the locked file may still be there.
            _install_with_links(arguments, python, env, _page_of_links([*group, *tools], python_version))


def _is_about_a_file(output: str) -> bool:
    """As opposed to a failure of the network, the disk or a build."""
    if isinstance(explain(output), MachineError):
        return False
    return any(pattern.search(output) for pattern in (_CHANGED, _GONE, _NOT_LISTED))


def _requirement(pin: PypiPin) -> str:
    """With one hash, so that no other wheel stands in. `==` would also match a build such as 2.0+cpu."""
    return f"{pin.name}==={pin.version} --hash=sha256:{_sha256(pin)}"


def _sha256(pin: PypiPin) -> str:
    file = file_for_this_machine(pin)
    if file is None:
        raise MachineError(
            f"the locked {pin.title} needs glibc {pin.files[-1].glibc}, and this machine has "
            f"{this_glibc()}. Use a newer system or a container, or {WITHOUT_THE_LOCK}."
        )
    return file.sha256


def _page_of_links(pins: Sequence[PypiPin], python_version: PythonVersion) -> str:
    """Looks for the locked files on all of the user's indexes. Returns the address of a page of them."""

    def link(pin: PypiPin) -> str:
        files = usable_files(pin.name, pin.version, python_version)
        if not files:
            raise _gone(pin.title)
        for file in files:
            if sha256_of(file) == _sha256(pin):
                return f'<a href="{escape(file.url)}#sha256={_sha256(pin)}">{escape(file.filename)}</a>'
        raise StackError(
            f"the locked file of {pin.title} has changed or is gone: no file of that release on the package "
            f"index has its hash. {LOCK_AGAIN}"
        )

    with ThreadPoolExecutor(8) as pool:
        page = pypi.list_file("locked.html", pool.map(link, pins))
    return Path(tempfile.gettempdir(), page).as_uri()


def _install_with_links(arguments: Sequence[str], python: Path, env: Mapping[str, str], links: str) -> None:
    try:
        pypi.uv(arguments, python, env, links)
    except CommandError as error:
        if found := _CHANGED.search(str(error)):
            raise StackError(
                f"the locked file of {found[1].replace('==', ' ')} has changed: what the package index "
                f"sent has another hash. {LOCK_AGAIN}"
            ) from None
        if found := _GONE.search(str(error)):
            raise _gone(found[1].replace("==", " ")) from None
        raise


def _gone(release: str) -> StackError:
    return StackError(f"the locked file of {release} is gone from the package index. {LOCK_AGAIN}")
