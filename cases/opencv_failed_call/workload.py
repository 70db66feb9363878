"""Converts images to grey, and skips those that OpenCV refuses."""

from typing import Iterator

import cv2
import numpy as np


def converts(image: np.ndarray) -> bool:
    try:
        cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    except cv2.error:
        return False
    return True


def reported() -> Iterator[None]:
    image = np.zeros((32, 32, 3), np.float64)
    while True:
        assert not converts(image), "the float64 image was accepted"
        yield


def accepted() -> Iterator[None]:
    image = np.zeros((32, 32, 3), np.uint8)
    while True:
        assert converts(image), "the uint8 image was refused"
        yield
