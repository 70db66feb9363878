"""Sizes as people write and read them."""

import re

from leakbench.errors import UsageError

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB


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
    # Small rates stay in bytes, where a maintainer may recognise the size of a struct.
    return f"{count / KIB:,.1f} KiB" if abs(count) >= 10_000 else f"{round(count):,} B"
