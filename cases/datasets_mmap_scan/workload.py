"""Reads a saved corpus from start to end in batches, and keeps none of them."""

from typing import Iterator

from datasets import Dataset, disable_progress_bars, load_from_disk

ROWS = 2**15  # 64 MiB
BATCH_SIZE = 16


def write_corpus() -> str:
    disable_progress_bars()
    Dataset.from_dict({"text": ["passage " * 256] * ROWS}).save_to_disk("passages")
    return "passages"


def scan(corpus: Dataset) -> Iterator[None]:
    while True:
        for start in range(0, len(corpus), BATCH_SIZE):
            assert len(corpus[start : start + BATCH_SIZE]["text"]) == BATCH_SIZE
            yield


def reported() -> Iterator[None]:
    yield from scan(load_from_disk(write_corpus(), keep_in_memory=False))


def in_memory() -> Iterator[None]:
    yield from scan(load_from_disk(write_corpus(), keep_in_memory=True))
