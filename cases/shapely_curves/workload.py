"""Reads the geometries of a table of roads, and skips the arcs, which Shapely does not support."""

import struct
from typing import Callable, Iterator, Optional, Union

import shapely

LINE_STRING, CIRCULAR_STRING = 2, 8


def wkb_of(kind: int) -> bytes:
    """Three points in little-endian WKB."""
    return struct.pack("<BII6d", 1, kind, 3, 0, 0, 1, 1, 2, 0)


def read(parse: Callable, data: Union[bytes, str]) -> Optional[shapely.Geometry]:
    try:
        return parse(data)
    except NotImplementedError:
        return None


def reported() -> Iterator[None]:
    while True:
        assert read(shapely.from_wkb, wkb_of(CIRCULAR_STRING)) is None
        yield


def from_text() -> Iterator[None]:
    while True:
        assert read(shapely.from_wkt, "CIRCULARSTRING (0 0, 1 1, 2 0)") is None
        yield


def straight_line() -> Iterator[None]:
    while True:
        assert shapely.get_num_points(read(shapely.from_wkb, wkb_of(LINE_STRING))) == 3
        yield
