"""Finds the release of a package at which a target's verdict changed."""

from leakbench.bisection.run import Bisection, bisect
from leakbench.bisection.search import Outcome
from leakbench.bisection.subject import Subject

__all__ = ["Bisection", "Outcome", "Subject", "bisect"]
