"""Judges series, with no I/O. docs/method.md explains each threshold."""
