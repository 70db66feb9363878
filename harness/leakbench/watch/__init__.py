"""Follows a job that cannot be edited: a command that leakbench starts, or one that is running already."""

from leakbench.watch.follow import GRACE_S, watch_command, watch_pid
from leakbench.watch.recording import Listener
