"""Reads a stream of serialized records, each of which holds a caption."""

from typing import Iterator

from google.protobuf.wrappers_pb2 import StringValue

CAPTION = "A dog runs along the beach. " * 8
RECORD = StringValue(value=CAPTION).SerializeToString()


def reported() -> Iterator[None]:
    message = StringValue()
    while True:
        message.ParseFromString(RECORD)
        assert message.value == CAPTION
        yield


def new_message() -> Iterator[None]:
    while True:
        assert StringValue.FromString(RECORD).value == CAPTION
        yield
