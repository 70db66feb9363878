"""Subtracts the mean of each colour channel from an image, as a normalising transform does."""

from typing import Iterator, Tuple, Union

import cv2
import numpy as np

MEANS = (124.0, 116.0, 104.0)


def subtract(means: Union[np.ndarray, Tuple[float, ...]]) -> Iterator[None]:
    image = np.full((32, 32, 3), 128, np.float32)
    while True:
        assert cv2.subtract(image, means)[0, 0].tolist() == [4, 12, 24]
        yield


def reported() -> Iterator[None]:
    yield from subtract(np.array(MEANS))


def as_tuple() -> Iterator[None]:
    yield from subtract(MEANS)
