"""Reproducible memory-leak benchmarks.

The public surface is the `leakbench` command, its JSON and `case.toml`. The modules are private.
"""

__version__ = "0.1.0"
