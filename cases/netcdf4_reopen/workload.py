"""Opens a file of weather data for each sample, and closes it again."""

from typing import Iterator

from netCDF4 import Dataset

HOURS = 24


def write_file() -> str:
    with Dataset("weather.nc", "w", format="NETCDF4") as dataset:
        dataset.createDimension("time", None)
        dataset.createVariable("temperature", "f4", ("time",))[:] = list(range(HOURS))
    return "weather.nc"


def reported() -> Iterator[None]:
    path = write_file()
    while True:
        with Dataset(path) as dataset:
            assert len(dataset["temperature"]) == HOURS
        yield


def open_once() -> Iterator[None]:
    with Dataset(write_file()) as dataset:
        while True:
            assert len(dataset["temperature"]) == HOURS
            yield
