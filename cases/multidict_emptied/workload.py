"""Takes the parameters out of each request's query, and checks that no unknown one is left."""

from typing import Iterator

from multidict import MultiDict

QUERY = [("model", "small"), ("limit", "10")]


def reported() -> Iterator[None]:
    while True:
        query = MultiDict(QUERY)
        assert (query.pop("model"), query.pop("limit")) == ("small", "10")
        assert not query
        yield


def read_in_place() -> Iterator[None]:
    while True:
        query = MultiDict(QUERY)
        assert (query["model"], query["limit"]) == ("small", "10")
        assert len(query) == 2
        yield
