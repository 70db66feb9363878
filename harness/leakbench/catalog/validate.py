"""Turns the text of `case.toml` into a `CaseFile`, or says which key is wrong and how to mend it."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

import msgspec
from msgspec import inspect
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from leakbench.catalog.schema import CaseFile, Expect, Layer, Variant
from leakbench.errors import UsageError
from leakbench.wording import unknown

# These names become paths, benchmark names and installers' arguments, so none may start with "-" or ".".
IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
PACKAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
PYTHON = re.compile(r"3\.\d+(\.\d+)?")
_CONDA = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]*([ =<>!~][A-Za-z0-9 ._*=<>!~,|+]*)?")
_MODULE = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*")

_SHAPES: dict[type, tuple[type, str]] = {
    inspect.StrType: (str, "text in quotes"),
    inspect.EnumType: (str, "a word in quotes"),
    inspect.LiteralType: (str, "a word in quotes"),
    inspect.IntType: (int, "a whole number"),
    inspect.BoolType: (bool, "true or false"),
    inspect.DateType: (date, "a date such as 2026-12-01"),
    inspect.VarTupleType: (list, "a list in [brackets]"),
    inspect.DictType: (dict, "a table"),
    inspect.StructType: (dict, "a table"),
}


def parse_case(content: bytes) -> CaseFile:
    try:
        document = msgspec.toml.decode(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError("it is not UTF-8. Save it with that encoding.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"it is not valid TOML: {error}.") from None
    _check_shape(document, inspect.type_info(CaseFile), "")
    try:
        case = msgspec.convert(document, CaseFile)
    except msgspec.ValidationError as error:
        raise UsageError(f"{error}. docs/cases.md lists the keys.") from None
    _check_case(case)
    return case


def check_requirement(text: str) -> None:
    try:
        Requirement(text)
    except ValueError:
        raise UsageError(f"{text!r} is not a requirement. Write it like numpy or 'numpy==2.2.6'.") from None


def _check_shape(value: Any, kind: inspect.Type, key: str) -> None:
    """msgspec's own errors hide the keys of tables and suggest nothing, so the schema is walked here."""
    options = [
        option
        for option in (kind.types if isinstance(kind, inspect.UnionType) else (kind,))
        if type(option) in _SHAPES
    ]
    fitting = [option for option in options if isinstance(value, _SHAPES[type(option)][0])]
    if not fitting:
        if isinstance(value, str) and isinstance(options[0], inspect.DateType):
            return  # a date in quotes is read as a date
        wanted = " or ".join(dict.fromkeys(_SHAPES[type(option)][1] for option in options))
        dotted = " A version with dots needs quotes." if re.search(r"releases\.\d+$", key) else ""
        raise UsageError(f"{key} must be {wanted}, not {value!r}.{dotted}")
    match fitting[0]:
        case inspect.StructType(fields=fields):
            _check_table(value, fields, key)
        case inspect.DictType(key_type=key_type, value_type=value_type):
            for name, item in value.items():
                _check_shape(name, key_type, key)
                _check_shape(item, value_type, _join(key, name))
        case inspect.VarTupleType(item_type=item_type):
            for item in value:
                _check_shape(item, item_type, key)
        case inspect.EnumType(cls=words):
            _check_word(value, [word.value for word in words], key, "value")
        case inspect.LiteralType(values=values):
            _check_word(value, map(str, values), key, "value")


def _check_table(table: dict[str, Any], fields: tuple[inspect.Field, ...], key: str) -> None:
    kinds = {field.name: field.type for field in fields}
    for name, item in table.items():
        if name[:1].isdigit() and re.search(r"releases\.\d+$", key):
            raise UsageError(f'{key}.{name}: a version with dots needs quotes, as in "1.2.3" = {{}}.')
        _check_word(name, kinds, key or "the top level", "key")
        _check_shape(item, kinds[name], _join(key, name))
    for field in fields:
        if field.required and field.name not in table:
            raise UsageError(f"{_join(key, field.name)} is missing. Add it.")


def _check_word(word: str, valid: Iterable[str], key: str, kind: str) -> None:
    words = list(valid)
    if word not in words:
        raise UsageError(f"{key} has {unknown(kind, word, words)}")


def _join(key: str, name: str) -> str:
    quoted = name if re.fullmatch(r"[\w-]+", name) else f'"{name}"'
    return f"{key}.{quoted}" if key else quoted


def _check_case(case: CaseFile) -> None:
    _match(PACKAGE, case.library, "library", "a package's name")
    _check_layer(case.stack, "stack")
    _check_releases(case.releases, "releases")
    for release in case.broken:
        _parse(Version, release, "broken", "a version")
    for device, layer in case.devices.items():
        _check_layer(layer, f"devices.{device}")
    for name, variant in case.variants.items():
        _match(IDENTIFIER, name, "variants", "a name of letters, digits and underscores")
        _check_variant(variant, case, f"variants.{name}")


def _check_variant(variant: Variant, case: CaseFile, key: str) -> None:
    _check_layer(variant.stack, f"{key}.stack")
    _check_expect(variant.expect, f"{key}.expect")
    _check_expect(variant.cuda.expect, f"{key}.cuda.expect")
    _check_range(variant.cuda.releases, f"{key}.cuda.releases")
    _check_range(variant.only, f"{key}.only")
    for module in variant.requires:
        _match(_MODULE, module, f"{key}.requires", "a module's name")
    if variant.against is not None:
        _check_word(variant.against, case.variants, f"{key}.against", "variant")
    if variant.library is not None:
        _match(PACKAGE, variant.library, f"{key}.library", "a package's name")
        if not variant.releases:
            raise UsageError(f"{key}.releases is missing. A variant with its own library needs its own.")
    _check_releases(variant.releases or {}, f"{key}.releases")
    if not list(SpecifierSet(variant.only).filter(variant.releases or case.releases, prereleases=True)):
        raise UsageError(f"{key}.only leaves no pinned release. Widen it, or pin one inside it.")


def _check_releases(releases: dict[str, Layer], key: str) -> None:
    for release, layer in releases.items():
        _match(re.compile(r"\d[\w.+!]*"), release, key, "a version")
        _parse(Version, release, key, "a version")
        _check_layer(layer, _join(key, release))


def _check_layer(layer: Layer, key: str) -> None:
    if layer.python is not None:
        _match(PYTHON, layer.python, f"{key}.python", 'a Python version such as "3.11"')
    for spec in layer.conda or ():
        _match(_CONDA, spec, f"{key}.conda", 'a conda-forge package such as "numpy=1.26"')
    for requirement in layer.pypi or ():
        with _at(f"{key}.pypi"):
            check_requirement(requirement)
    for name in layer.excludes or ():
        _match(PACKAGE, name, f"{key}.excludes", "a package's name")
    if layer.install and layer.install.package is not None:
        _match(PACKAGE, layer.install.package, f"{key}.install.package", "a package's name")
    for name, value in layer.env.items():
        _match(re.compile(r"[A-Za-z_]\w*"), name, f"{key}.env", "an environment variable's name")
        _match(re.compile(r"[^\0]*"), value, f"{key}.env.{name}", "an environment variable's value")


def _check_expect(expect: Expect | None, key: str) -> None:
    for releases in expect if isinstance(expect, dict) else ():
        _check_range(releases, key)


def _check_range(releases: str, key: str) -> None:
    _parse(SpecifierSet, releases, key, 'a range of releases such as ">=1.7,<2"')


def _match(pattern: re.Pattern[str], text: str, key: str, wanted: str) -> None:
    if not pattern.fullmatch(text):
        raise UsageError(f"{key}: {text!r} is not {wanted}.")


def _parse(parser: Callable[[str], object], text: str, key: str, wanted: str) -> None:
    try:
        parser(text)
    except ValueError:
        raise UsageError(f"{key}: {text!r} is not {wanted}.") from None


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{key}: {error}") from None
