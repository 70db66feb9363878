"""Finds the release of a package, or the commit, at which a target's verdict changed."""

from leakbench.bisection.run import Bisection, bisect, parse_ends
from leakbench.bisection.subject import Subject
from leakbench.bisection.summary import summarise
