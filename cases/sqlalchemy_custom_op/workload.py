"""Runs one query again and again. The query spells its operator with op()."""

from typing import Iterator

from sqlalchemy import Select, create_engine, literal, select


def build_query() -> Select:
    return select(literal(1).op("+")(literal(1)))


def reported() -> Iterator[None]:
    with create_engine("sqlite://").connect() as connection:
        while True:
            assert connection.scalar(build_query()) == 2
            yield


def built_once() -> Iterator[None]:
    query = build_query()
    with create_engine("sqlite://").connect() as connection:
        while True:
            assert connection.scalar(query) == 2
            yield
