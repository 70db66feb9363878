"""Unpacks batches of scores. Each score belongs to a request, whose id never comes again."""

import itertools
from typing import Dict, Iterator

import msgpack

BATCH = 16


def batches() -> Iterator[Dict[str, float]]:
    for start in itertools.count(step=BATCH):
        yield {f"request-{number:012}": 0.5 for number in range(start, start + BATCH)}


def reported() -> Iterator[None]:
    for scores in batches():
        assert msgpack.unpackb(msgpack.packb(scores)) == scores
        yield


def ids_as_values() -> Iterator[None]:
    for scores in batches():
        assert dict(msgpack.unpackb(msgpack.packb(list(scores.items())))) == scores
        yield
