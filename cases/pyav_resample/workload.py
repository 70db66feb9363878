"""Resamples a live audio stream, one frame of 20 ms at a time."""

from typing import Iterator

import av

SAMPLES = 882  # 20 ms at 44.1 kHz


def resample_to(rate: int) -> Iterator[None]:
    resampler = av.AudioResampler(format="s16", layout="stereo", rate=rate)
    while True:
        frame = av.AudioFrame("s16", "stereo", SAMPLES)
        frame.planes[0].update(bytes(frame.planes[0].buffer_size))
        frame.sample_rate = 44100
        (resampled,) = resampler.resample(frame)
        assert resampled.sample_rate == rate
        yield


def reported() -> Iterator[None]:
    yield from resample_to(48000)


def same_rate() -> Iterator[None]:
    yield from resample_to(44100)
