"""Routes messages by their topic, and detaches each body from its message without decoding it."""

from typing import Callable, Iterator

import msgspec


class Envelope(msgspec.Struct):
    topic: str
    body: msgspec.Raw


def route(detach: Callable[[msgspec.Raw], msgspec.Raw]) -> Iterator[None]:
    message = msgspec.msgpack.encode({"topic": "features", "body": bytes(1024)})
    decoder = msgspec.msgpack.Decoder(Envelope)
    while True:
        body = detach(decoder.decode(message).body)
        assert len(body) > 1024
        yield


def reported() -> Iterator[None]:
    yield from route(lambda raw: raw.copy())


def through_bytes() -> Iterator[None]:
    yield from route(lambda raw: msgspec.Raw(bytes(raw)))
