"""Versioned JSON results, with the raw series and the environment."""

from leakbench.results.exit_codes import exit_code
from leakbench.results.model import FORMAT, Boundary, Environment, Result
from leakbench.results.store import read_results, write_results

__all__ = ["FORMAT", "Boundary", "Environment", "Result", "exit_code", "read_results", "write_results"]
