"""Reads one grid point from each time step of a file that stays open."""

from typing import Iterator

import netCDF4

TIMES = 768
SIDE = 181  # a chunk of almost 128 KiB, so the variable is larger than its cache
SMALL_CACHE = 2**20


def write_file() -> str:
    with netCDF4.Dataset("forecast.nc", "w") as file:
        file.createDimension("time", TIMES)
        file.createDimension("y", SIDE)
        file.createDimension("x", SIDE)
        wind = file.createVariable("wind", "f4", ("time", "y", "x"), chunksizes=(1, SIDE, SIDE))
        # Otherwise the writing would leave freed memory that hides the growth.
        wind.set_var_chunk_cache(size=SMALL_CACHE)
        for time in range(TIMES):
            wind[time] = time
    return "forecast.nc"


def read_series(wind: netCDF4.Variable) -> Iterator[None]:
    while True:
        for time in range(TIMES):
            assert wind[time, 0, 0] == time
            yield


def reported() -> Iterator[None]:
    with netCDF4.Dataset(write_file()) as file:
        yield from read_series(file["wind"])


def small_cache() -> Iterator[None]:
    with netCDF4.Dataset(write_file()) as file:
        file["wind"].set_var_chunk_cache(size=SMALL_CACHE)
        yield from read_series(file["wind"])
