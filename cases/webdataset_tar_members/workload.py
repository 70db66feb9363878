"""Streams samples out of one large shard."""

from typing import Iterator

import webdataset as wds

SAMPLES = 10_000
BATCH = 4


def write_shard() -> str:
    with wds.TarWriter("shard.tar") as shard:
        for index in range(SAMPLES):
            shard.write({"__key__": f"sample{index:06d}", "txt": "a caption"})
    return "shard.tar"


def reported() -> Iterator[None]:
    dataset = wds.WebDataset(write_shard()).decode().to_tuple("txt").batched(BATCH)
    while True:
        for (captions,) in dataset:
            assert len(captions) == BATCH
            yield
