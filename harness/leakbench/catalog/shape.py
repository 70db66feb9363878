"""Validates a document with msgspec, and adds to its errors the key at fault and a spelling hint."""

import re
from collections.abc import Iterable
from enum import EnumMeta
from typing import Any, get_args, get_origin, get_type_hints

import msgspec

from leakbench.errors import UsageError
from leakbench.wording import unknown

_IN_TOML = {
    "str": "text in quotes",
    "int": "a whole number",
    "bool": "true or false",
    "date": "a date such as 2026-12-01",
    "array": "a list in [brackets]",
    "object": "a table",
}


def convert(value: Any, kind: Any, key: str = "") -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem = str(error)
    _convert_parts(value, kind, key)  # if a part is at fault, this raises with that part's key
    if missing := re.search(r"missing required field `(\w+)`", problem):
        raise UsageError(f"{join_keys(key, missing[1])} is missing. Add it.")
    if problem.startswith("Invalid enum value"):
        check_word(value, _words_of(kind), key, "value")
    if expected := re.match(r"Expected `(.+?)`([^,]*)", problem):
        wanted = " or ".join(_IN_TOML[name] for name in expected[1].split(" | ") if name in _IN_TOML)
        raise UsageError(f"{key} must be {wanted}{expected[2]}, not {value!r}.")
    raise UsageError(f"{key} cannot be {value!r}: {problem}. docs/cases.md lists the keys.")


def _convert_parts(value: Any, kind: Any, key: str) -> None:
    if get_origin(kind) is tuple and isinstance(value, list):
        for item in value:
            convert(item, get_args(kind)[0], key)
    elif get_origin(kind) is dict and isinstance(value, dict):
        for name, item in value.items():
            convert(name, get_args(kind)[0], key)
            convert(item, get_args(kind)[1], join_keys(key, name))
    elif hasattr(kind, "__struct_fields__") and isinstance(value, dict):
        fields = get_type_hints(kind, include_extras=True)
        for name, item in value.items():
            if name[:1].isdigit() and re.search(r"releases\.\d+$", key):
                raise UsageError(f'{key}.{name}: a version with dots needs quotes, as in "1.2.3" = {{}}.')
            check_word(name, fields, key or "the top level", "key")
            convert(item, fields[name], join_keys(key, name))
    else:
        for alternative in get_args(kind):
            _convert_parts(value, alternative, key)


def _words_of(kind: Any) -> list[Any]:
    """The values of the enumerations and literals in a type."""
    if isinstance(kind, EnumMeta):
        return list(kind)
    return [kind] if isinstance(kind, str) else [word for part in get_args(kind) for word in _words_of(part)]


def check_word(word: str, valid: Iterable[str], key: str, kind: str) -> None:
    if word not in (words := dict.fromkeys(valid)):
        raise UsageError(f"{key} has {unknown(kind, word, words)}")


def join_keys(key: str, name: str) -> str:
    quoted = name if re.fullmatch(r"[\w-]+", name) else f'"{name}"'
    return f"{key}.{quoted}" if key else quoted
