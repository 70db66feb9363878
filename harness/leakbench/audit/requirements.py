"""Reads pip's requirements files, with the files that they include."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pip_requirements_parser as pip_parser
from msgspec import structs
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename

from leakbench.audit.dependency import Dependency, Place, pinned_version, read_text
from leakbench.catalog.names import same_package

# pip has gained or changed these since the parser was taken from it. None of them names a package.
_NEWER_OPTIONS = ("--all-releases", "--only-final", "--no-require-hashes", "--use-feature")
_NOT_A_REQUIREMENT = (
    "this is not a requirement that pip accepts. Write it like numpy==2.2.6, or give conda's packages in an "
    "environment.yml."
)
_COMPARISON = re.compile(r"[^;#]*[<=>]")  # before any marker or fragment


class RequirementsReader:
    def __init__(self) -> None:
        self.required: list[Dependency] = []
        self.constraints: list[Dependency] = []  # they limit a package's versions, and do not install it
        self._files_read: set[tuple[Path, bool]] = set()

    def read_file(self, file: Path, as_constraints: bool = False) -> None:
        if (file.resolve(), as_constraints) in self._files_read:
            return
        self._files_read.add((file.resolve(), as_constraints))
        self.read_lines(read_text(file), file, as_constraints=as_constraints)

    def read_lines(self, text: str, file: Path, first_line: int = 1, as_constraints: bool = False) -> None:
        for line in pip_parser.preprocess(text.replace("\t", " ")):
            if isinstance(line, pip_parser.TextLine):
                place = Place(file, first_line + line.line_number - 1)
                if line.line.startswith("-"):
                    self._read_options(line.line, place, as_constraints)
                else:
                    self._read_requirement(line.line, place, as_constraints)

    def _read_requirement(self, line: str, place: Place, as_constraints: bool) -> None:
        """Its options, such as hashes, say nothing about its version."""
        requirement, options = pip_parser.break_args_options(line)
        if options and not options.startswith(("--", "-C")):
            raise place.error(_NOT_A_REQUIREMENT)
        self._add(_dependency(requirement, place), as_constraints)

    def _read_options(self, line: str, place: Place, as_constraints: bool) -> None:
        if line.startswith(_NEWER_OPTIONS):
            return
        try:
            _, options, stray_words = pip_parser.get_line_parser()(line)
        except (pip_parser.PipError, pip_parser.OptionParsingError, ValueError):
            raise place.error("pip does not accept this option. Correct it, or remove it.") from None
        if stray_words and not options.editables:
            raise place.error("this line has words that belong to no option. Correct it.")
        for editable in options.editables:
            self._add(_dependency(editable, place, is_editable=True), as_constraints)
        for name in options.requirements:
            self.read_file(_included(name, place), as_constraints)
        for name in options.constraints:
            self.read_file(_included(name, place), as_constraints=True)

    def _add(self, dependency: Dependency, as_constraint: bool) -> None:
        (self.constraints if as_constraint else self.required).append(dependency)


def constrained(dependencies: Sequence[Dependency], limits: Sequence[Dependency]) -> list[Dependency]:
    """Narrows each package that is not pinned by all the limits on it, as pip would."""
    ranges: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
    for limit in limits:
        if limit.name:
            ranges[canonicalize_name(limit.name)] &= limit.allowed
    narrowed = []
    for dependency in dependencies:
        if dependency.name and dependency.version is None and dependency.is_release:
            allowed = dependency.allowed & ranges[canonicalize_name(dependency.name)]
            dependency = structs.replace(dependency, allowed=allowed, version=pinned_version(allowed))
        narrowed.append(dependency)
    return narrowed


def _included(name: str, place: Place) -> Path:
    if "://" in name:
        raise place.error("it includes a URL, and audit uses no network. Save that file, and name the copy.")
    file = place.file.parent / name
    if not file.is_file():
        raise place.error(f"it includes {file}, which is not a file. Correct the path.")
    return file


def _dependency(text: str, place: Place, is_editable: bool = False) -> Dependency:
    try:
        parsed = pip_parser.build_editable_req(text) if is_editable else pip_parser.build_install_req(text)
    except (pip_parser.PipError, ValueError):
        raise place.error(_NOT_A_REQUIREMENT) from None
    requirement, link = parsed.req, parsed.link
    if requirement is not None and requirement.url:
        link = pip_parser.Link(requirement.url)
    if link is None:
        return Dependency(
            name=requirement.name,
            version=pinned_version(requirement.specifier),
            allowed=requirement.specifier,
            marker=parsed.marker,
            place=place,
        )
    if not link.scheme and _COMPARISON.match(text):  # the parser takes any text with a slash for a folder
        raise place.error(_NOT_A_REQUIREMENT)
    name, version = _in_file_name(link.filename)
    if requirement is not None and not same_package(requirement.name, name or ""):
        name, version = requirement.name, None
    return Dependency(
        name=name, version=version, is_release=version is not None, marker=parsed.marker, place=place
    )


def _in_file_name(file_name: str) -> tuple[str | None, str | None]:
    """The package and the version that the name of a wheel or a source archive states."""
    try:
        if file_name.endswith(".whl"):
            wheel = pip_parser.Wheel(file_name)
            return wheel.name, wheel.version
        name, version = parse_sdist_filename(file_name)
    except (pip_parser.PipError, ValueError):
        return None, None
    return name, str(version)
