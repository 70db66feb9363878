"""Loads an image by its path, as a dataset's __getitem__ does."""

from pathlib import Path
from typing import Callable, Iterator

import cv2
import numpy as np


def load_images(load: Callable[[Path], np.ndarray]) -> Iterator[None]:
    folder = Path("train").resolve()
    folder.mkdir(exist_ok=True)
    assert cv2.imwrite(str(folder / "000001.png"), np.zeros((16, 16, 3), np.uint8))
    while True:
        assert load(folder / "000001.png").shape == (16, 16, 3)
        yield


def reported() -> Iterator[None]:
    yield from load_images(cv2.imread)


def decode_bytes() -> Iterator[None]:
    yield from load_images(lambda path: cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR))
