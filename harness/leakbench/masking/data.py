"""Masks every string in a record, such as a result."""

from functools import cache
from typing import Any, Literal, TypeVar, get_origin

from msgspec import Struct, structs

from leakbench.masking.names import kind_of
from leakbench.masking.text import MASK, masker

Data = TypeVar("Data")

_NUMERIC_SERIES = ("samples", "counts")  # nearly all of a result, and no text of anyone's
_KINDS_FIELD = "masked"


def mask_data(data: Data) -> Data:
    """Returns a masked copy, or the same object if it holds no secret.

    A record with a field named `masked` gets the kinds of the secrets that were taken out of it.
    """
    masked: Data = _Walk().masked(data)
    return masked


class _Walk:
    def __init__(self) -> None:
        self._mask = masker()
        self._kinds: list[str] = []

    def masked(self, value: Any) -> Any:
        if type(value) is str:  # an enum's member is leakbench's own word
            return self._text(value)
        if isinstance(value, Struct):
            return self._record(value)
        if type(value) in (list, tuple):
            count = len(self._kinds)
            items = [self.masked(item) for item in value]
            return type(value)(items) if len(self._kinds) > count else value
        if isinstance(value, dict):
            count = len(self._kinds)
            entries = {self.masked(key): self._entry(key, item) for key, item in value.items()}
            return entries if len(self._kinds) > count else value
        return value

    def _text(self, text: str) -> str:
        places = self._mask.find(text)
        if not places:
            return text
        self._kinds += [place.kind for place in places]
        return self._mask(text)

    def _entry(self, key: object, value: object) -> object:
        if isinstance(key, str) and isinstance(value, str) and (kind := kind_of(key, value)):
            self._kinds.append(kind)
            return MASK
        return self.masked(value)

    def _record(self, record: Struct) -> Struct:
        count, changes = len(self._kinds), {}
        for name in _fields_with_text(type(record)):
            value = getattr(record, name)
            if value and (masked := self.masked(value)) is not value:
                changes[name] = masked
        if not changes:
            return record
        if _KINDS_FIELD in record.__struct_fields__:
            changes[_KINDS_FIELD] = tuple(sorted({*getattr(record, _KINDS_FIELD), *self._kinds[count:]}))
        return structs.replace(record, **changes)


@cache
def _fields_with_text(kind: type[Struct]) -> list[str]:
    return [
        field.name
        for field in structs.fields(kind)
        if field.name not in (*_NUMERIC_SERIES, _KINDS_FIELD)
        and field.type not in (int, float, bool)
        and get_origin(field.type) is not Literal
    ]
