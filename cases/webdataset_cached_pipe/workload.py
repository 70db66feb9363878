"""Reads a shard through a command in every epoch. Here `cat` stands for a client of an object store."""

import os
from typing import Iterator

import webdataset as wds

SAMPLES = 8


def write_shard() -> str:
    # Like a real shard, this one is larger than a pipe's buffer.
    with wds.TarWriter("shard.tar") as shard:
        for index in range(SAMPLES):
            shard.write({"__key__": f"sample{index}", "bin": bytes(32_768)})
    return "pipe:exec cat shard.tar"


def read_epochs(dataset: wds.WebDataset) -> Iterator[None]:
    while True:
        assert sum(1 for _ in dataset) == SAMPLES
        yield


def reported() -> Iterator[None]:
    os.mkdir("cache")
    yield from read_epochs(wds.WebDataset(write_shard(), cache_dir="cache"))


def no_cache() -> Iterator[None]:
    yield from read_epochs(wds.WebDataset(write_shard()))
