"""Follows a command that cannot be edited, without disturbing it."""

from leakbench.watch.recorder import watch
