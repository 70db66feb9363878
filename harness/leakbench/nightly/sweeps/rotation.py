"""Gives the libraries their turns, until the night's time for sweeps is spent."""

import time
from collections.abc import Sequence
from datetime import date

from leakbench.history.sweeps import SweepRecord, read_sweeps
from leakbench.nightly.measuring import Night
from leakbench.nightly.sweeps.suites import Suite
from leakbench.nightly.sweeps.turn import Turn


def sweep_in_rotation(night: Night, suites: Sequence[Suite]) -> None:
    deadline = time.monotonic() + night.options.sweep_budget_s
    records = {suite.library: read_sweeps(night.history, suite.library) for suite in suites}
    has_swept = False
    for suite in sorted(suites, key=lambda suite: _last_turn(records[suite.library])):
        if has_swept and time.monotonic() >= deadline:
            return
        has_swept |= Turn(night, suite, records[suite.library]).take(deadline)


def _last_turn(records: Sequence[SweepRecord]) -> tuple[date, float]:
    """A sort key. Of two libraries last swept on the same night, the one that got less time goes first."""
    return (records[-1].night, records[-1].duration_s) if records else (date.min, 0)
