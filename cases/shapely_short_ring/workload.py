"""Turns the outlines of a segmentation mask into polygons. Half of them are too short to enclose anything."""

from typing import Iterator, List, Optional, Tuple

import shapely

SQUARE = [(0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0)]
SLIVER = [(0.0, 0.0), (1.0, 1.0)]


def polygon_of(outline: List[Tuple[float, float]]) -> Optional[shapely.Polygon]:
    try:
        return shapely.Polygon(outline)
    except ValueError:
        return None


def reported() -> Iterator[None]:
    while True:
        polygons = [polygon_of(outline) for outline in (SQUARE, SLIVER)]
        assert [polygon.area for polygon in polygons if polygon] == [1]
        yield


def counted_first() -> Iterator[None]:
    while True:
        polygons = [polygon_of(outline) for outline in (SQUARE, SLIVER) if len(outline) >= 3]
        assert [polygon.area for polygon in polygons if polygon] == [1]
        yield
