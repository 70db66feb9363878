"""Evolves a state in time with one call of solve_ivp for each interval, and keeps only the last state."""

import gc
from typing import Iterator

import numpy as np
from scipy.integrate import solve_ivp

EQUATIONS = 4096


def rotate(t: float, state: np.ndarray) -> np.ndarray:
    return -1j * state


def reported() -> Iterator[None]:
    state = np.ones(EQUATIONS, complex)
    while True:
        solution = solve_ivp(rotate, [0, 0.01], state)
        assert solution.success
        state = solution.y[:, -1]
        yield


def collected() -> Iterator[None]:
    for _ in reported():
        gc.collect(1)
        yield
