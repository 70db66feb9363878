"""Holds a decoded document against its schema. msgspec's own errors hide keys, and suggest nothing."""

import re
from collections.abc import Iterable
from datetime import date
from typing import Any

from msgspec import inspect

from leakbench.errors import UsageError
from leakbench.wording import unknown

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


def check_shape(value: Any, kind: inspect.Type, key: str) -> None:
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
                check_shape(name, key_type, key)
                check_shape(item, value_type, join_keys(key, name))
        case inspect.VarTupleType(item_type=item_type):
            for item in value:
                check_shape(item, item_type, key)
        case inspect.EnumType(cls=words):
            check_word(value, [word.value for word in words], key, "value")
        case inspect.LiteralType(values=values):
            check_word(value, map(str, values), key, "value")


def _check_table(table: dict[str, Any], fields: tuple[inspect.Field, ...], key: str) -> None:
    kinds = {field.name: field.type for field in fields}
    for name, item in table.items():
        if name[:1].isdigit() and re.search(r"releases\.\d+$", key):
            raise UsageError(f'{key}.{name}: a version with dots needs quotes, as in "1.2.3" = {{}}.')
        check_word(name, kinds, key or "the top level", "key")
        check_shape(item, kinds[name], join_keys(key, name))
    for field in fields:
        if field.required and field.name not in table:
            raise UsageError(f"{join_keys(key, field.name)} is missing. Add it.")


def check_word(word: str, valid: Iterable[str], key: str, kind: str) -> None:
    words = list(valid)
    if word not in words:
        raise UsageError(f"{key} has {unknown(kind, word, words)}")


def join_keys(key: str, name: str) -> str:
    quoted = name if re.fullmatch(r"[\w-]+", name) else f'"{name}"'
    return f"{key}.{quoted}" if key else quoted
