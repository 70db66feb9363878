"""Opens an HDF5 file for each sample, as datasets do to stay safe in forked workers."""

from typing import Iterator

import h5py


def write_file() -> str:
    with h5py.File("samples.h5", "w") as file:
        file["labels"] = list(range(10))
    return "samples.h5"


def reported() -> Iterator[None]:
    path = write_file()
    while True:
        with h5py.File(path, "r") as file:
            assert "labels" in file
        yield


def open_once() -> Iterator[None]:
    with h5py.File(write_file(), "r") as file:
        while True:
            assert "labels" in file
            yield
