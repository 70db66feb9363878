"""The records that the stages hand to each other: a series, a judgement and an attribution.

Result files store them, so their keys never change. They hold codes and facts, and do no I/O.
"""
