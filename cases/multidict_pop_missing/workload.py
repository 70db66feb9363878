"""Strips the headers that a proxy must not forward. Most requests have none of them."""

from typing import Iterator

from multidict import CIMultiDict

RECEIVED = [("Host", "models"), ("Accept", "application/json"), ("Connection", "close")]
NOT_FORWARDED = ["Connection", "Keep-Alive", "Proxy-Authorization", "Upgrade"]


def reported() -> Iterator[None]:
    while True:
        headers = CIMultiDict(RECEIVED)
        for name in NOT_FORWARDED:
            headers.pop(name, None)
        assert len(headers) == 2
        yield


def look_first() -> Iterator[None]:
    while True:
        headers = CIMultiDict(RECEIVED)
        for name in NOT_FORWARDED:
            if name in headers:
                headers.pop(name)
        assert len(headers) == 2
        yield
