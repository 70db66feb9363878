"""Loads the agent into processes that are running already."""

from leakbench.watch.attach.visits import Visits
