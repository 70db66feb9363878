"""Reads JSON lines, and skips those that were cut short."""

import json
from typing import Iterator, Optional

import rapidjson

LINE = json.dumps({"id": "n0144", "caption": "a photograph of a harbour", "box": [0.5, 0.25, 0.75, 1.0]})


def parse(line: str) -> Optional[dict]:
    try:
        return rapidjson.loads(line)
    except rapidjson.JSONDecodeError:
        return None


def reported() -> Iterator[None]:
    while True:
        assert parse(LINE[:-8]) is None
        yield


def whole_lines() -> Iterator[None]:
    while True:
        record = parse(LINE)
        assert record
        assert record["id"] == "n0144"
        yield
