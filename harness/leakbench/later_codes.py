"""Lets this release read a stored file in which a later one has used codes of its own.

An unknown cause keeps its name. Any other unknown code becomes "unknown" where that is a code, and otherwise
the smallest part of the record that can be missing is left out.
"""

import re
from typing import Any

from msgspec import inspect

from leakbench.model.terms import LATER_CAUSE, Cause

# An exit code or a comparison depends on these, so a file with an unknown one cannot be read.
_CLOSED_FIELDS = ("verdict", "verdicts", "status", "device")
_CODE = re.compile(r"[a-z][a-z0-9_-]{0,39}")
_LEFT_OUT = object()


def with_known_codes(data: Any, kind: type) -> Any:
    """Takes decoded JSON, and returns what `msgspec.convert` can make a `kind` of."""
    known = _known(data, inspect.type_info(kind))
    return data if known is _LEFT_OUT else known


def _known(value: Any, kind: inspect.Type) -> Any:
    if isinstance(kind, inspect.EnumType | inspect.LiteralType):
        return _known_code(value, kind)
    if isinstance(kind, inspect.UnionType):
        others = [member for member in kind.types if not isinstance(member, inspect.NoneType)]
        known = _known(value, others[0]) if len(others) == 1 else value
        return None if known is _LEFT_OUT else known
    if isinstance(kind, inspect.CollectionType) and isinstance(value, list):
        items = (_known(item, kind.item_type) for item in value)
        return [item for item in items if item is not _LEFT_OUT]
    if isinstance(kind, inspect.DictType) and isinstance(value, dict):
        entries = ((key, _known(item, kind.value_type)) for key, item in value.items())
        return {key: item for key, item in entries if item is not _LEFT_OUT}
    if isinstance(kind, inspect.StructType) and isinstance(value, dict):
        return _known_record(value, kind)
    return value


def _known_record(record: dict[str, Any], kind: inspect.StructType) -> Any:
    known = dict(record)
    for field in kind.fields:
        key = field.encode_name
        if key not in record or field.name in _CLOSED_FIELDS:
            continue
        known[key] = _known(record[key], field.type)
        if known[key] is _LEFT_OUT:
            if field.required:
                return _LEFT_OUT
            del known[key]
    return known


def _known_code(value: Any, kind: inspect.EnumType | inspect.LiteralType) -> Any:
    codes = [member.value for member in kind.cls] if isinstance(kind, inspect.EnumType) else kind.values
    if value in codes or not (isinstance(value, str) and _CODE.fullmatch(value)):
        return value
    if isinstance(kind, inspect.EnumType) and kind.cls is Cause:
        return LATER_CAUSE + value
    return "unknown" if "unknown" in codes else _LEFT_OUT
