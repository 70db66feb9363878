"""A secret's place in a text, and the placeholder that stands for it in code."""

import re
from collections.abc import Iterable
from typing import NamedTuple

# A provider's prefix is no secret, and libraries check it: hf_, ghp_, sk-.
_PREFIX = re.compile(r"[a-z]{2,5}[_-](?=[A-Za-z0-9_-]{20})(?=.*[A-Z])")
_HEXADECIMAL = re.compile(r"[0-9a-fA-F]+|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_PLACEHOLDER = re.compile(r"([a-z]{2,5}[_-])?(x[x:]+|0[0-]+)\d{0,3}=*")

IN_A_URL = "credentials in a URL"


class Found(NamedTuple):
    start: int
    end: int
    kind: str  # such as "password" or "GitHub Token", or "$NAME" for a variable of the environment


def without_overlaps(places: Iterable[Found]) -> list[Found]:
    """In order. Places that overlap become one, which has the kind that was given first."""
    merged: list[Found] = []
    for place in sorted(places, key=lambda place: place.start):
        if merged and place.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, place.end))
        else:
            merged.append(place)
    return merged


def placeholder(secret: str, kind: str, number: int = 0) -> str:
    """Has the secret's length and form, so that code which decodes or measures it still runs.

    `number` keeps the placeholders of different secrets apart.
    """
    match = _PREFIX.match(secret)
    prefix = match[0] if match else ""
    body = secret[len(prefix) :].rstrip("=")
    padding = secret[len(prefix) + len(body) :]
    if _HEXADECIMAL.fullmatch(body):
        filler = re.sub(r"\w", "0", body)
    elif kind == IN_A_URL:
        filler = re.sub(r"[^:]", "x", body)
    else:
        filler = "x" * len(body)
    if number:
        filler = filler[: -len(str(number))] + str(number)
    return prefix + filler + padding


def is_placeholder(text: str) -> bool:
    """A secret of several lines has one for each."""
    lines = re.split(r"(?:\s|\\n)+", text.strip())
    return all(_PLACEHOLDER.fullmatch(line) for line in lines)
