"""Reads a saved array row by row through a memory map, and keeps no row."""

from typing import Iterator

import numpy as np

ROWS = 2048
COLUMNS = 2**15  # 32 KiB in each row


def write_file() -> str:
    np.save("frames.npy", np.ones((ROWS, COLUMNS), np.uint8))
    return "frames.npy"


def reported() -> Iterator[None]:
    frames = np.load(write_file(), mmap_mode="r")
    while True:
        for row in range(ROWS):
            assert frames[row].astype(np.float32)[-1] == 1
            yield


def map_again() -> Iterator[None]:
    path = write_file()
    while True:
        for row in range(ROWS):
            assert np.load(path, mmap_mode="r")[row].astype(np.float32)[-1] == 1
            yield
