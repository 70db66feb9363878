"""Parses log records, each with a trace id of 128 bits."""

import json
from typing import Iterator, Union

import ujson

TRACE_ID = 2**127 + 1


def parse_records(trace_id: Union[int, str]) -> Iterator[None]:
    line = json.dumps({"trace_id": trace_id, "status": 200})
    while True:
        assert ujson.loads(line)["trace_id"] == trace_id
        yield


def reported() -> Iterator[None]:
    yield from parse_records(TRACE_ID)


def id_as_string() -> Iterator[None]:
    yield from parse_records(str(TRACE_ID))
