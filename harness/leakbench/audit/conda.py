"""Reads conda's environment.yml, with the requirements under its `pip:`."""

import re
from pathlib import Path

import yaml
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from leakbench.audit.dependency import Dependency, Place, pinned_version, read_text
from leakbench.audit.requirements import RequirementsReader
from leakbench.errors import UsageError

# conda reads numpy=2.2.6 as 2.2.6.*, which in practice is one release. numpy=2.2 is a series of them.
_ONE_RELEASE = re.compile(r"(\d+\.\d+\.\d[^*,|]*)\.\*")
_NOT_A_SPECIFICATION = "this is not a conda package. Write it like numpy=2.2.6."


def read_environment_file(file: Path, pip: RequirementsReader) -> list[Dependency]:
    """Returns the conda packages, and gives pip's lines to the reader."""
    listed = _value_of("dependencies", _parse(file))
    if listed is None:
        raise UsageError(f"{file} has no `dependencies:`. Give a file such as `conda env export` writes.")
    dependencies = []
    for entry in _entries(listed, file):
        if isinstance(entry, yaml.ScalarNode):
            dependencies.append(_dependency(entry.value, _place(entry, file)))
        elif (requirements := _value_of("pip", entry)) is not None:
            for requirement in _entries(requirements, file):
                place = _place(requirement, file)
                if not isinstance(requirement, yaml.ScalarNode):
                    raise place.error("this is not a requirement. Write it like numpy==2.2.6.")
                pip.read_lines(requirement.value, file, first_line=place.line)
        else:
            raise _place(entry, file).error(_NOT_A_SPECIFICATION)
    return dependencies


def _parse(file: Path) -> yaml.Node | None:
    """Nodes keep their lines, and nothing is constructed from them."""
    text = read_text(file)
    try:
        document: yaml.Node | None = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        place = Place(file, error.problem_mark.line + 1 if error.problem_mark else 1)
        raise place.error(f"this is not valid YAML ({error.problem}). Correct it.") from None
    except yaml.reader.ReaderError as error:
        place = Place(file, text.count("\n", 0, error.position) + 1)
        raise place.error("this line has a control character. Remove it.") from None
    except RecursionError:
        raise UsageError(f"{file} is nested too deeply. Is it the right file?") from None
    return document


def _value_of(key: str, node: yaml.Node | None) -> yaml.Node | None:
    if not isinstance(node, yaml.MappingNode):
        return None
    values: list[yaml.Node] = [value for name, value in node.value if name.value == key]
    return values[-1] if values else None


def _entries(node: yaml.Node, file: Path) -> list[yaml.Node]:
    if isinstance(node, yaml.SequenceNode):
        return [entry for entry in node.value if entry.value != ""]
    if node.value == "":
        return []
    raise _place(node, file).error("a list must stand here. Start each package's line with `- `.")


def _place(node: yaml.Node, file: Path) -> Place:
    return Place(file, node.start_mark.line + 1)


def _dependency(text: str, place: Place) -> Dependency:
    try:
        specification = MatchSpec(text)
    except InvalidMatchSpecError:
        raise place.error(_NOT_A_SPECIFICATION) from None
    allowed = _as_pip_range(specification.version or "")
    return Dependency(
        name=specification.name.normalized if specification.name else None,
        version=pinned_version(allowed),
        allowed=allowed,
        on_conda=True,
        place=place,
    )


def _as_pip_range(versions: str) -> SpecifierSet:
    """What pip cannot express, such as 1.2|1.4, becomes any version."""
    if release := _ONE_RELEASE.fullmatch(versions):
        versions = release[1]
    parts = [f"=={part}" if part[:1].isdigit() else part for part in versions.split(",")]
    try:
        return SpecifierSet(",".join(parts))
    except InvalidSpecifier:
        return SpecifierSet()
