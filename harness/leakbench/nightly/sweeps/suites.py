"""Reads the sweep list, which names the libraries to sweep. docs/nightly.md describes the keys."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from leakbench.catalog import Library, StackSpec
from leakbench.catalog.names import CONDA, PACKAGE, PYTHON, REPOSITORY, Form, check_requirement
from leakbench.catalog.schema import TomlTable
from leakbench.catalog.shape import convert, join_keys
from leakbench.errors import UsageError
from leakbench.files import read_limited
from leakbench.results.sweeps import without_parameters
from leakbench.units import MIB
from leakbench.wording import digest, unknown

BUILT_IN = Path(__file__).with_name("libraries.toml")
_INNER_PATH = Form(r"(?!(.*/)?\.\.?(/|$))[^/\0]+(/[^/\0]+)*/?", "a path inside the source, such as tests")
_ARGUMENT = Form(r"[^\0]*", "an argument")


class KnownLeak(TomlTable, frozen=True, kw_only=True):
    title: str
    link: str | None = None
    tests: tuple[str, ...] = ()  # ids without their parameters
    culprits: tuple[str, ...] = ()

    def covers(self, test: str, names: Iterable[str]) -> bool:
        """A match of either is enough: culprits can differ from run to run, and a release can add tests."""
        return _fits(without_parameters(test), self.tests) or self.has_culprit(names)

    def has_culprit(self, names: Iterable[str]) -> bool:
        return any(_fits(name, self.culprits) for name in names)


class Entry(TomlTable, frozen=True, kw_only=True):
    pytest: tuple[str, ...]
    tests_in: Literal["wheel", "sdist", "tag"] = "wheel"
    repository: str | None = None
    copy: tuple[str, ...] = ()  # only these, or the source's unbuilt package would hide the installed one
    python: str = "3.13"
    pypi: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    known: tuple[KnownLeak, ...] = ()


class _File(TomlTable, frozen=True, kw_only=True):
    libraries: dict[str, Entry]


class Suite(Struct, frozen=True):
    """A library's own tests."""

    library: str
    entry: Entry

    @property
    def stamp(self) -> str:
        """A digest of how the tests are run. Adding a known leak does not change it."""
        entry = self.entry
        return digest(entry.pytest, entry.tests_in, entry.copy, entry.python, entry.pypi, entry.conda)

    def stack(self, release: str | None = None) -> StackSpec:
        return StackSpec(
            python=self.entry.python,
            conda=self.entry.conda,
            pypi=("pytest", *self.entry.pypi),
            library=Library(package=self.library, version=release),
        )


def read_suites(file: Path | None = None, names: Sequence[str] = ()) -> list[Suite]:
    """The named suites, or all of them if none is named, in the file's order."""
    content = read_limited(file or BUILT_IN, MIB)
    try:
        entries = _parse(content)
    except UsageError as error:
        raise UsageError(f"{file or BUILT_IN}: {error}") from None
    for name in names:
        if name.lower() not in entries:
            raise UsageError(f"{file or 'The sweep list'} has {unknown('library', name, entries)}")
    wanted = [name.lower() for name in names] or entries
    return [Suite(name, entry) for name, entry in entries.items() if name in wanted]


def _parse(content: bytes) -> dict[str, Entry]:
    try:
        document = msgspec.toml.decode(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError("it is not UTF-8. Save it with that encoding.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"it is not valid TOML: {error}.") from None
    entries: dict[str, Entry] = {}
    for name, entry in convert(document, _File).libraries.items():
        _check("libraries", PACKAGE.check, [name])
        _check_entry(entry, join_keys("libraries", name))
        if entries.setdefault(name.lower(), entry) is not entry:
            raise UsageError(f"libraries has {name.lower()} twice. Keep one of them.")
    if not entries:
        raise UsageError("libraries is empty. Add one, or turn sweeps off with --sweep-budget 0.")
    return entries


def _check_entry(entry: Entry, key: str) -> None:
    _check(f"{key}.pytest", _ARGUMENT.check, entry.pytest)
    _check(f"{key}.python", PYTHON.check, [entry.python])
    _check(f"{key}.pypi", check_requirement, entry.pypi)
    _check(f"{key}.conda", CONDA.check, entry.conda)
    _check(f"{key}.copy", _INNER_PATH.check, entry.copy)
    _check(f"{key}.repository", REPOSITORY.check, [] if entry.repository is None else [entry.repository])
    if not entry.pytest:
        raise UsageError(f"{key}.pytest is empty. Give the arguments that select the tests.")
    if entry.tests_in == "wheel" and entry.copy:
        raise UsageError(f'{key}.copy needs a source to copy from. Set tests_in to "sdist" or "tag".')
    if entry.tests_in != "wheel" and not entry.copy:
        raise UsageError(f"{key}.copy is missing. Name the folders and files that the tests need.")
    if entry.tests_in == "tag" and not entry.repository:
        raise UsageError(f"{key}.repository is missing. Give the URL of the repository that has the tags.")
    if entry.tests_in != "tag" and entry.repository:
        raise UsageError(f'{key}.repository is used only with tests_in = "tag". Set that, or drop it.')
    for leak in entry.known:
        if not (leak.tests or leak.culprits):
            raise UsageError(f"{key}.known: {leak.title!r} has neither tests nor culprits. Add either.")


def _check(key: str, check: Callable[[str], None], texts: Iterable[str]) -> None:
    try:
        for text in texts:
            check(text)
    except UsageError as error:
        raise UsageError(f"{key}: {error}") from None


def _fits(text: str, patterns: Iterable[str]) -> bool:
    """Only `*` is special, since culprits are full of brackets."""
    return any(
        re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text, re.DOTALL) for pattern in patterns
    )
