"""Reads the counters of this process. `memory.py` takes a whole reading."""
