"""Decodes the documents of a text corpus that is stored as CBOR."""

from typing import Iterator

import cbor2

TEXT = "some words" * 10_000


def reported() -> Iterator[None]:
    document = cbor2.dumps({"id": 1, "text": TEXT})
    while True:
        assert cbor2.loads(document)["text"] == TEXT
        yield


def text_as_bytes() -> Iterator[None]:
    document = cbor2.dumps({"id": 1, "text": TEXT.encode()})
    while True:
        assert cbor2.loads(document)["text"].decode() == TEXT
        yield
