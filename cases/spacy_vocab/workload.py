"""Tokenizes an endless stream of messages, each with identifiers that no earlier one had."""

import itertools
from typing import Iterator

import spacy


def messages() -> Iterator[str]:
    for number in itertools.count(10_000_000):
        yield f"user{number} put item{number} and gift{number} in cart{number}"


def reported() -> Iterator[None]:
    nlp = spacy.blank("en")
    for message in messages():
        assert len(nlp(message)) == 7
        yield


def memory_zone() -> Iterator[None]:
    nlp = spacy.blank("en")
    for message in messages():
        with nlp.memory_zone():
            assert len(nlp(message)) == 7
        yield
