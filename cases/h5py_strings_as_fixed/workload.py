"""Reads a batch of labels, stored as strings of variable length, into an array of fixed width."""

from typing import Iterator

import h5py


def write_file() -> str:
    with h5py.File("samples.h5", "w") as file:
        file.create_dataset("labels", data=["tabby cat"] * 16, dtype=h5py.string_dtype())
    return "samples.h5"


def reported() -> Iterator[None]:
    with h5py.File(write_file(), "r") as file:
        labels = file["labels"]
        while True:
            assert labels.astype("S20")[:][-1] == b"tabby cat"
            yield


def convert_after() -> Iterator[None]:
    with h5py.File(write_file(), "r") as file:
        labels = file["labels"]
        while True:
            assert labels[:].astype("S20")[-1] == b"tabby cat"
            yield
