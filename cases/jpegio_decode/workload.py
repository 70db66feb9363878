"""Reads the DCT coefficients of a JPEG, as a dataset for image forensics does."""

import jpegio
import jpeglib
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

PATH = "photo.jpg"


def write_photo(side=64):
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(PATH, quality=90)


def with_jpegio():
    jpeg = jpegio.read(PATH)
    return jpeg.coef_arrays[0].copy()


def with_jpeglib():
    return jpeglib.read_dct(PATH).Y  # it decodes only when an array is asked for


class Photos(Dataset):
    def __init__(self, read):
        self.read = read

    def __len__(self):
        return 1024

    def __getitem__(self, index):
        return self.read()


def train(read, device, batch_size=4):
    write_photo()
    loader = DataLoader(
        Photos(read), batch_size, num_workers=2, persistent_workers=True, multiprocessing_context="fork"
    )
    while True:
        for batch in loader:
            batch.to(device)
            yield


def reported(device="cpu"):
    yield from train(with_jpegio, device)


def jpeglib_workers(device="cpu"):
    yield from train(with_jpeglib, device)


def as_large_tensor():
    # Without jpegio, so that what the allocator does is seen apart from the leak.
    coefficients = with_jpeglib()
    return torch.full((1024, 1024), float(coefficients.flat[0]))  # 4 MiB


def large_tensors(device="cpu"):
    yield from train(as_large_tensor, device, batch_size=1)


def plain_loop():
    write_photo()
    while True:
        with_jpegio()
        yield


def jpeglib_loop():
    write_photo()
    while True:
        with_jpeglib()
        yield


def write():
    write_photo()
    jpeg = jpegio.read(PATH)
    while True:
        jpegio.write(jpeg, "copy.jpg")
        yield
