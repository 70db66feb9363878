"""Unpacks messages from a queue, and skips those that were cut short."""

from typing import Iterator, Optional

import msgpack

MESSAGE = msgpack.packb({"id": 7, "features": [index / 32 for index in range(32)]})


def unpack(message: bytes) -> Optional[dict]:
    try:
        return msgpack.unpackb(message)
    except ValueError:
        return None


def reported() -> Iterator[None]:
    while True:
        assert unpack(MESSAGE[:-8]) is None
        yield


def whole_messages() -> Iterator[None]:
    while True:
        record = unpack(MESSAGE)
        assert record
        assert len(record["features"]) == 32
        yield
