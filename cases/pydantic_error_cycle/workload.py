"""Rejects a bad request, and raises the validation error again after the `except` block."""

from typing import Callable, Dict, Iterator

from pydantic import BaseModel, ValidationError, field_validator


class Request(BaseModel):
    language: str

    @field_validator("language")
    @classmethod
    def check_language(cls, language: str) -> str:
        if len(language) != 2:
            raise ValueError("a language code has two letters")
        return language


def parse_and_raise_later(body: Dict[str, str]) -> Request:
    try:
        return Request.model_validate(body)
    except ValidationError as error:
        failure = error
    raise failure


def parse_and_forget_error(body: Dict[str, str]) -> Request:
    try:
        return Request.model_validate(body)
    except ValidationError as error:
        failure = error
    try:
        raise failure
    finally:
        del failure


def reject_requests(parse: Callable[[Dict[str, str]], Request]) -> Iterator[None]:
    while True:
        try:
            parse({"language": "English"})
        except ValidationError:
            yield
        else:
            raise AssertionError("the request was accepted")


def reported() -> Iterator[None]:
    yield from reject_requests(parse_and_raise_later)


def variable_deleted() -> Iterator[None]:
    yield from reject_requests(parse_and_forget_error)
