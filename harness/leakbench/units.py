"""Sizes and times as people write and read them."""

import re

from leakbench.errors import UsageError
from leakbench.wording import counted

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB
HOUR_S = 3600


def parse_size(text: str) -> int:
    """Bytes in `500MiB`, `2G` or `1.5 GB`. As in coreutils, G and GiB are binary and GB is decimal."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?b|i)?|b)?", text.strip().lower())
    if not match or float(match[1]) == 0:
        raise UsageError(f"{text!r} is not a size. Write it like 500MiB or 2G.")
    power = " kmgt".index(match[2] or " ")
    base: int = 1000 if match[3] == "b" else KIB
    return int(float(match[1]) * base**power)


def format_bytes(count: float) -> str:
    for unit, size in (("TiB", KIB * GIB), ("GiB", GIB), ("MiB", MIB)):
        if abs(count) >= size:
            return f"{count / size:,.1f} {unit}"
    if 0 < abs(count) < 10 and count != round(count):
        return f"{count:.2g} B"
    # Small rates stay in bytes, where a maintainer may recognise the size of a struct.
    return f"{count / KIB:,.1f} KiB" if abs(count) >= 10_000 else f"{round(count):,} B"


def byte_unit(size: float) -> tuple[str, int]:
    """The name and the size of the unit for an axis that spans this much."""
    return _unit(size, {"GiB": GIB, "MiB": MIB, "KiB": KIB, "B": 1})


def time_unit(seconds: float) -> tuple[str, int]:
    return _unit(seconds, {"day": 24 * HOUR_S, "hour": HOUR_S, "minute": 60, "second": 1})


def format_duration(seconds: float) -> str:
    name, size = time_unit(seconds)
    return counted(max(1, round(seconds / size)), name)


def _unit(value: float, sizes: dict[str, int]) -> tuple[str, int]:
    """The largest unit that fits into the value at least twice."""
    return next(pair for pair in sizes.items() if value >= 2 * pair[1] or pair[1] == 1)
