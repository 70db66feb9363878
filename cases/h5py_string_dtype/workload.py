"""Reads a caption into an array of NumPy's StringDType, whose code is "T"."""

from typing import Iterator

import h5py


def write_file() -> str:
    with h5py.File("samples.h5", "w") as file:
        file.create_dataset("captions", data=["a photograph"], dtype="T")
    return "samples.h5"


def reported() -> Iterator[None]:
    with h5py.File(write_file(), "r") as file:
        captions = file["captions"]
        while True:
            assert captions.astype("T")[:][0] == "a photograph"
            yield


def convert_after() -> Iterator[None]:
    with h5py.File(write_file(), "r") as file:
        captions = file["captions"]
        while True:
            assert captions.asstr()[:].astype("T")[0] == "a photograph"
            yield
