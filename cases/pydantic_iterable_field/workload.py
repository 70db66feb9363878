"""Validates a prompt and drops it, as a model server does for each request."""

from typing import Iterable, Iterator, List

from pydantic import BaseModel


class LazyPrompt(BaseModel):
    tokens: Iterable[int]


class Prompt(BaseModel):
    tokens: List[int]


def reported() -> Iterator[None]:
    while True:
        assert sum(LazyPrompt(tokens=[1, 2, 3]).tokens) == 6
        yield


def list_field() -> Iterator[None]:
    while True:
        assert sum(Prompt(tokens=[1, 2, 3]).tokens) == 6
        yield
