"""Replaces a tokenizer with a fresh copy now and then, which is meant to free its cache."""

from typing import Iterator

from tokenizers import Tokenizer
from tokenizers.models import BPE
from tokenizers.pre_tokenizers import Whitespace

TEXT = " ".join(str(number) for number in range(100, 132))


def write_tokenizer() -> str:
    vocabulary = {token: index for index, token in enumerate([*"0123456789", "00"])}
    tokenizer = Tokenizer(BPE(vocabulary, [("0", "0")]))
    tokenizer.pre_tokenizer = Whitespace()
    tokenizer.save("tokenizer.json")
    return "tokenizer.json"


def load(path: str) -> Tokenizer:
    tokenizer = Tokenizer.from_file(path)
    # Since 1.0, only a compiled tokenizer encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def reported() -> Iterator[None]:
    path = write_tokenizer()
    while True:
        assert len(load(path).encode(TEXT).ids) == 95
        yield


def load_once() -> Iterator[None]:
    tokenizer = load(write_tokenizer())
    while True:
        assert len(tokenizer.encode(TEXT).ids) == 95
        yield
