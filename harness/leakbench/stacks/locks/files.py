"""Reads and writes the files of locks.

A stack's file is a requirements file of pip's. Its comments name the files of conda's packages, which hold
match specifications. Only the forms that are written here are read, so a lock cannot name an index or a URL.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from leakbench.catalog import StackSpec
from leakbench.catalog.names import same_package
from leakbench.errors import UsageError
from leakbench.files import write_atomically
from leakbench.masking import mask
from leakbench.stacks.locks.model import CondaPin, Lock, LockedFile, PypiPin
from leakbench.wording import digest

_DIGEST_LENGTH = 10
_OUR_FILES = f"*-{'[0-9a-f]' * _DIGEST_LENGTH}.txt"
_FEWEST_SHARED = 5  # fewer dependencies are easier to read in the stack's own file

_PART = r"(?:conda|pypi|build)/[\w.+!-]+\.txt"
_CONDA_PART = re.compile(rf"# conda: ({_PART})")
_PYPI_PART = re.compile(rf"-r ({_PART})")
_COMMIT = re.compile(r"# commit: ([0-9a-f]{40,64})")
_CHECKSUM = re.compile(r"# checksum: ([0-9a-f]+)")
_CONDA_PIN = re.compile(r"(\w[\w.-]*)==([\w.+!]+)=([\w.+]+)\[sha256=([0-9a-f]{64})\]")
_PYPI_PIN = re.compile(
    r"(?P<name>\w[\w.-]*)==(?P<version>[\w.+!]+)(?P<hashes>(?: --hash=sha256:[0-9a-f]{64})+)"
    r"(?:  # glibc (?P<glibc>(?:\d+\.\d+|any)(?:, (?:\d+\.\d+|any))*)"
    rf"|  # (?P<source>source)(?:, built with (?P<build>{_PART}))?)?"
)


def file_name(title: str, content: object) -> str:
    return f"{title}-{digest(content)[:_DIGEST_LENGTH]}.txt"


def read_lock(file: Path) -> Lock:
    folder = file.parent
    conda_parts, pypi, commit, checksum = [], [], None, None
    for line in _lines(file):
        if found := _CONDA_PART.fullmatch(line):
            part = folder / found[1]
            conda_parts.append(tuple(_conda_pin(text, part) for text in _entries(part)))
        elif found := _PYPI_PART.fullmatch(line):
            part = folder / found[1]
            pypi += [_pypi_pin(text, part, folder) for text in _entries(part)]
        elif found := _COMMIT.fullmatch(line):
            commit = found[1]
        elif found := _CHECKSUM.fullmatch(line):
            checksum = found[1]
        elif not line.startswith("#"):
            pypi.append(_pypi_pin(line, file, folder))
    lock = Lock(conda_parts=tuple(conda_parts), pypi=tuple(pypi), commit=commit)
    if checksum != _checksum(lock):
        raise _damaged(file, "it, or a part that it names, has been changed since it was written")
    return lock


def _checksum(lock: Lock) -> str:
    """A line that is lost, as in a bad merge, would otherwise give another stack."""
    packages = msgspec.json.encode([lock.conda, sorted(lock.pypi, key=lambda pin: pin.name), lock.commit])
    return hashlib.sha256(packages).hexdigest()[:_DIGEST_LENGTH]


def _conda_pin(line: str, file: Path) -> CondaPin:
    found = _CONDA_PIN.fullmatch(line)
    if not found:
        raise _damaged(file, f"{mask(line)[:60]!r} is not a package with its hash")
    return CondaPin(*found.groups())


def _pypi_pin(line: str, file: Path, folder: Path) -> PypiPin:
    found = _PYPI_PIN.fullmatch(line)
    if not found or (found["build"] and file.parent == folder / "build"):
        raise _damaged(file, f"{mask(line)[:60]!r} is not a package with its hashes")
    hashes = found["hashes"].split(" --hash=sha256:")[1:]
    oldest = (found["glibc"] or "any").split(", ")
    if len(oldest) != len(hashes):
        raise _damaged(file, f"{found['name']} does not have one glibc for each hash")
    build_requirements = []
    if found["build"]:
        part = folder / found["build"]
        if part.parent.name != "build":
            raise _damaged(file, f"{found['build']} does not hold build requirements")
        build_requirements = [_pypi_pin(text, part, folder) for text in _entries(part)]
    files = [
        LockedFile(sha256, None if glibc == "any" else glibc)
        for sha256, glibc in zip(hashes, oldest, strict=True)
    ]
    return PypiPin(
        found["name"], found["version"], tuple(files), bool(found["source"]), tuple(build_requirements)
    )


def _lines(file: Path) -> list[str]:
    try:
        text = file.read_text("utf-8", errors="replace")
    except OSError as error:
        raise _damaged(file, error.strerror) from None
    return [line.strip() for line in text.splitlines() if line.strip()]


def _entries(file: Path) -> list[str]:
    return [line for line in _lines(file) if not line.startswith("#")]


def _damaged(file: Path, fault: str | None) -> UsageError:
    return UsageError(f"The lock {file} cannot be read: {fault}. Restore it, or run `leakbench lock`.")


def write_lock(file: Path, spec: StackSpec, lock: Lock) -> None:
    """The stack's own file comes last, so that an interruption leaves no lock that lacks a part."""
    library, folder = spec.library, file.parent
    assert library is not None
    lines = [
        f"# {library.package} {library.version} on Python {spec.python}, as of {spec.frozen}.",
        "# `leakbench lock` writes this file.",
        f"# checksum: {_checksum(lock)}",
    ]
    for pins in lock.conda_parts:
        entries = [f"{pin.name}=={pin.version}={pin.build}[sha256={pin.sha256}]" for pin in pins]
        lines.append(f"# conda: {_write_part(folder, f'conda/{pins[0].name}-{pins[0].version}', entries)}")
    if lock.commit:
        lines.append(f"# commit: {lock.commit}")
    own = [pin for pin in lock.pypi if same_package(pin.name, library.package)]
    others = [pin for pin in lock.pypi if pin not in own]
    lines += _requirements(own, folder)
    if len(others) >= _FEWEST_SHARED:
        lines.append(
            f"-r {_write_part(folder, f'pypi/for-{library.package}', _requirements(others, folder))}"
        )
    else:
        lines += _requirements(others, folder)
    _write_lines(file, lines)


def _requirements(pins: Iterable[PypiPin], folder: Path) -> list[str]:
    lines = []
    for pin in pins:
        line = f"{pin.name}=={pin.version}" + "".join(f" --hash=sha256:{file.sha256}" for file in pin.files)
        if pin.build_requirements:
            tools = _requirements(pin.build_requirements, folder)
            part = _write_part(folder, f"build/{pin.build_requirements[0].name}", tools)
            line += f"  # source, built with {part}"
        elif pin.is_source:
            line += "  # source"
        elif any(file.glibc for file in pin.files):
            line += f"  # glibc {', '.join(file.glibc or 'any' for file in pin.files)}"
        lines.append(line)
    return lines


def _write_part(folder: Path, title: str, lines: Sequence[str]) -> str:
    """Returns the part's path in `folder`. A part with the same lines keeps the name that it has."""
    part = folder / file_name(title, list(lines))
    part = min(part.parent.glob(file_name("*", list(lines))), default=part)
    _write_lines(part, lines)
    return part.relative_to(folder).as_posix()


def _write_lines(file: Path, lines: Iterable[str]) -> None:
    write_atomically(file, "".join(f"{line}\n" for line in lines))


def unused_files(folder: Path, stack_files: Collection[str]) -> list[Path]:
    """The locks in one platform's folder that are not among `stack_files`, and the parts only they need."""
    used = {file for name in stack_files for file in _with_parts(folder / name, folder)}
    return sorted(set(folder.rglob(_OUR_FILES)) - used)


def _with_parts(file: Path, folder: Path) -> Iterator[Path]:
    waiting, seen = [file], set()
    while waiting:
        file = waiting.pop()
        if file not in seen and file.is_file():
            seen.add(file)
            yield file
            waiting += [folder / part for line in _lines(file) for part in re.findall(_PART, line)]
