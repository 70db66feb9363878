"""Reads one file from each tar archive that arrives, and then deletes the archive."""

import io
import itertools
import os
import tarfile
from typing import Iterator

import fsspec

LABEL = b"harbour"


def write_shard(path: str) -> None:
    member = tarfile.TarInfo("label.txt")
    member.size = len(LABEL)
    with tarfile.open(path, "w") as archive:
        archive.addfile(member, io.BytesIO(LABEL))


def read_shards(**options: bool) -> Iterator[None]:
    for number in itertools.count():
        path = f"shard-{number:06}.tar"
        write_shard(path)
        assert fsspec.filesystem("tar", fo=path, **options).cat("label.txt") == LABEL
        os.remove(path)
        yield


def reported() -> Iterator[None]:
    yield from read_shards()


def uncached() -> Iterator[None]:
    yield from read_shards(skip_instance_cache=True)
