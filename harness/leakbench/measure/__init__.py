"""Runs a workload in a fresh process, and records raw series for its whole tree.

Nothing is imported here: `series` is read on any system, and the rest needs Linux.
"""
