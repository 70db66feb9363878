"""Queries that make a text of 12 KiB for each row, and return only its length."""

from typing import Iterator

import duckdb

QUERY = "SELECT max(length(make_text(range))) FROM range(2)"
WORDS = 2048


def make_text(number: int) -> str:
    return f"word{number} " * WORDS


def reported() -> Iterator[None]:
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.create_function("make_text", make_text, ["BIGINT"], "VARCHAR")
        while True:
            assert connection.execute(QUERY).fetchall() == [(6 * WORDS,)]
            yield


def sql_macro() -> Iterator[None]:
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute(f"CREATE MACRO make_text(number) AS repeat('word' || number || ' ', {WORDS})")
        while True:
            assert connection.execute(QUERY).fetchall() == [(6 * WORDS,)]
            yield
