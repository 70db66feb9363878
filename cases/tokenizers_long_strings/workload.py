"""Encodes documents with a BPE tokenizer that does not split them into words first."""

import itertools
from typing import Iterable, Iterator

from tokenizers import Tokenizer
from tokenizers.models import BPE

BATCH = 16


def encode_documents(numbers: Iterable[int]) -> Iterator[None]:
    vocabulary = {token: index for index, token in enumerate([*"0123456789 ", "00"])}
    tokenizer = Tokenizer(BPE(vocabulary, [("0", "0")]))
    if hasattr(tokenizer, "compile"):  # Since 1.0, only a compiled tokenizer encodes.
        tokenizer = tokenizer.compile()
    documents = (f"{number:06d} " * 40 for number in numbers)
    while True:
        for document in itertools.islice(documents, BATCH):
            assert len(tokenizer.encode(document).ids) > 100
        yield


def reported() -> Iterator[None]:
    yield from encode_documents(itertools.count())


def same_text() -> Iterator[None]:
    yield from encode_documents(itertools.repeat(123456))
