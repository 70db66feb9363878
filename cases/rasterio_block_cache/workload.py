"""Cuts random training crops out of one large satellite image."""

import random
from typing import Iterator

import numpy as np
import rasterio
from rasterio.transform import from_origin
from rasterio.windows import Window

SIDE = 16384  # 256 MiB when decoded
CROP = 224


def write_scene() -> None:
    layout = {"width": SIDE, "height": SIDE, "count": 1, "dtype": "uint8", "tiled": True, "compress": "lzw"}
    strip = np.full((256, SIDE), 7, np.uint8)
    with rasterio.open("scene.tif", "w", transform=from_origin(0, 0, 10, 10), **layout) as scene:
        for top in range(0, SIDE, len(strip)):
            scene.write(strip, 1, window=Window(0, top, SIDE, len(strip)))


def read_crop(scene: rasterio.DatasetReader, rng: random.Random) -> None:
    crop = scene.read(1, window=Window(rng.randrange(SIDE - CROP), rng.randrange(SIDE - CROP), CROP, CROP))
    assert crop.shape == (CROP, CROP)
    assert crop[-1, -1] == 7


def reported() -> Iterator[None]:
    write_scene()
    rng = random.Random(0)
    with rasterio.open("scene.tif") as scene:
        while True:
            read_crop(scene, rng)
            yield


def reopened() -> Iterator[None]:
    write_scene()
    rng = random.Random(0)
    while True:
        with rasterio.open("scene.tif") as scene:
            read_crop(scene, rng)
        yield
