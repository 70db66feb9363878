"""Opens a video for each sample and decodes it."""

from typing import Iterator

import av
from av.container import InputContainer

WIDTH, HEIGHT = 320, 240


def write_video() -> str:
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=30)
        stream.width, stream.height = WIDTH, HEIGHT
        frame = av.VideoFrame(WIDTH, HEIGHT, "yuv420p")
        for plane in frame.planes:
            plane.update(bytes(plane.buffer_size))
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return "clip.mp4"


def decode_all(container: InputContainer) -> None:
    container.streams.video[0].thread_count = 1
    assert [frame.width for frame in container.decode(video=0)] == [WIDTH]


def reported() -> Iterator[None]:
    path = write_video()
    while True:
        decode_all(av.open(path))
        yield


def closed() -> Iterator[None]:
    path = write_video()
    while True:
        with av.open(path) as container:
            decode_all(container)
        yield


def first_frame() -> Iterator[None]:
    path = write_video()
    while True:
        with av.open(path) as container:
            container.streams.video[0].thread_count = 1
            assert next(container.decode(video=0)).width == WIDTH
        yield
