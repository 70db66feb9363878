"""Solves a differential equation again and again, with a new solver each time."""

from typing import Iterator

import numpy as np
from scipy.integrate import ode, solve_ivp


def decay(t: float, y: np.ndarray) -> np.ndarray:
    return -y


def reported() -> Iterator[None]:
    while True:
        solver = ode(decay).set_integrator("dopri5").set_initial_value([1.0])
        assert 0.36 < solver.integrate(1)[0] < 0.37
        yield


def rk45() -> Iterator[None]:
    while True:
        solution = solve_ivp(decay, [0, 1], [1.0], method="RK45")
        assert 0.36 < solution.y[0, -1] < 0.37
        yield
