"""Loads the frames and the sound of a short clip, as an audiovisual dataset does for each sample."""

import subprocess
import wave
from typing import Iterator

from decord import AVReader, VideoReader
from imageio_ffmpeg import get_ffmpeg_exe

FRAMES = 4
SAMPLE_RATE = 48000


def write_clip() -> None:
    """Half a second of colour bars and a tone in clip.mp4, and the tone alone in clip.wav."""
    picture = ["-f", "lavfi", "-i", f"smptebars=size=64x48:rate={2 * FRAMES}:duration=0.5"]
    sound = ["-f", "lavfi", "-i", f"sine=sample_rate={SAMPLE_RATE}:duration=0.5"]
    subprocess.run([get_ffmpeg_exe(), "-v", "error", *picture, *sound, "clip.mp4", "clip.wav"], check=True)


def reported() -> Iterator[None]:
    write_clip()
    while True:
        reader = AVReader("clip.mp4", sample_rate=SAMPLE_RATE, num_threads=1)
        sound, frames = reader.get_batch(range(len(reader)))
        assert len(sound) == frames.shape[0] == FRAMES
        yield


def video_reader() -> Iterator[None]:
    write_clip()
    while True:
        reader = VideoReader("clip.mp4", num_threads=1)
        assert reader.get_batch(range(len(reader))).shape[0] == FRAMES
        with wave.open("clip.wav") as sound:
            assert sound.readframes(sound.getnframes())
        yield
