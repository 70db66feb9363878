"""Lets a night take over an earlier result that nothing could have changed, and measures those in turn."""

import zlib
from collections.abc import Sequence
from datetime import date

from msgspec import structs

from leakbench.catalog import Target
from leakbench.model.terms import Device
from leakbench.results import Result
from leakbench.results.reuse import can_reuse
from leakbench.results.runs import Environment

# Each scenario has its own day in this many, so that every night measures a part of what has not changed.
ROTATION_DAYS = 7


def has_its_turn(scenario_name: str, measured_on: date, tonight: date) -> bool:
    """Also if its day has passed on a night when the job did not run."""
    own_day = zlib.crc32(scenario_name.encode()) % ROTATION_DAYS
    days_since_its_day = (tonight.toordinal() - own_day) % ROTATION_DAYS
    return (tonight - measured_on).days > days_since_its_day


def result_to_keep(last_night: Sequence[Result], target: Target, steps: int | None) -> Result | None:
    """The earlier night's result, if it is of this very workload. `steps` is the length of tonight's run."""
    if len(last_night) != 1:  # a second measurement was to confirm a change, and may have disagreed
        return None
    if target.device is Device.CUDA:  # a result does not record the GPU's driver
        return None
    (result,) = last_night
    is_of_the_same_run = result.release == target.release and result.steps == steps
    is_sound = not result.failed and not result.skipped and result.expectation == target.expectation
    knows_its_harness = result.environment is not None and result.environment.harness is not None
    return (
        result
        if is_of_the_same_run and is_sound and knows_its_harness and can_reuse(result, target)
        else None
    )


def is_the_same_setting(before: Environment, now: Environment) -> bool:
    """The packages, leakbench's code and the kind of machine. Hosted runners differ a little in memory."""
    return structs.replace(before, memory_bytes=now.memory_bytes, stack=now.stack) == now
