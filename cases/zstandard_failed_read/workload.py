"""Compresses uploads as they arrive. Each of them breaks off after its first piece."""

from typing import Callable, Iterator

import zstandard

CHUNK = 8192


class BrokenUpload:
    def __init__(self) -> None:
        self.pieces = [bytes(1024)]

    def read(self, size: int) -> bytes:
        if not self.pieces:
            raise ConnectionResetError
        return self.pieces.pop()


def pull(compressor: zstandard.ZstdCompressor, upload: BrokenUpload) -> bytes:
    with compressor.stream_reader(upload) as reader:
        return b"".join(iter(lambda: reader.read(CHUNK), b""))


def push(compressor: zstandard.ZstdCompressor, upload: BrokenUpload) -> bytes:
    stream = compressor.compressobj()
    return b"".join(map(stream.compress, iter(lambda: upload.read(CHUNK), b""))) + stream.flush()


def receive(compress: Callable[[zstandard.ZstdCompressor, BrokenUpload], bytes]) -> Iterator[None]:
    compressor = zstandard.ZstdCompressor()
    while True:
        upload = BrokenUpload()
        try:
            compress(compressor, upload)
        except ConnectionResetError:
            assert not upload.pieces
        else:
            raise AssertionError("the upload did not break off")
        yield


def reported() -> Iterator[None]:
    yield from receive(pull)


def through_compressobj() -> Iterator[None]:
    yield from receive(push)
