"""Parses a feed of sensor readings, in which each reading has an id that never comes again."""

import itertools
from typing import Iterator

from lxml import etree

READINGS = 16


def parse_feed(element: str) -> Iterator[None]:
    for start in itertools.count(step=READINGS):
        readings = "".join(element.format(number) for number in range(start, start + READINGS))
        root = etree.fromstring(f"<readings>{readings}</readings>", etree.XMLParser())
        assert len(root) == READINGS
        yield


def reported() -> Iterator[None]:
    yield from parse_feed('<reading-{:012} value="0.5"/>')


def ids_in_attributes() -> Iterator[None]:
    yield from parse_feed('<reading id="{:012}" value="0.5"/>')
