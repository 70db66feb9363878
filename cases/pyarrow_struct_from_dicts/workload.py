"""Turns freshly parsed records into an Arrow struct array."""

import json
from typing import Iterator

import pyarrow as pa

LINE = json.dumps({"annotation": {"caption": "a photograph " * 80}})


def reported() -> Iterator[None]:
    while True:
        records = [json.loads(LINE) for _ in range(4)]
        pa.array(records)
        yield


def from_arrays() -> Iterator[None]:
    while True:
        records = [json.loads(LINE) for _ in range(4)]
        captions = pa.array([record["annotation"]["caption"] for record in records])
        annotations = pa.StructArray.from_arrays([captions], ["caption"])
        pa.StructArray.from_arrays([annotations], ["annotation"])
        yield
