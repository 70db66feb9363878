"""Runs a workload in a fresh process, and records raw series for its whole tree."""

from leakbench.measure.containment import Completed, run_contained, workload_environment

__all__ = ["Completed", "run_contained", "workload_environment"]
