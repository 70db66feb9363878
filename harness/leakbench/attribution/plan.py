"""What a tracing pass is to look for, given what the measurement showed."""

from msgspec import Struct

from leakbench.model.attribution import Attribution
from leakbench.model.judgement import Judgement
from leakbench.model.series import Ending, Series
from leakbench.model.terms import Cause
from leakbench.units import MIB

# The limits on stepping are read from an IdleClock, so that a busy machine traces as many steps.
STEPPING_S = 30
FEWEST_STEPS = 8
# Traced sizes lack the allocator's overhead, so honest ones add up to no more than was measured.
EXCESS, EXCESS_BYTES = 1.1, 64


class Plan(Struct, frozen=True, kw_only=True):
    steps: int
    allocations: bool = True
    small_objects: bool = True  # tracing Python's own allocator as well is several times slower
    set_up: bool = False  # so is tracing imports and compilation
    bytes_per_step: float | None = None  # as measured
    in_jumps: bool = False  # the leak need not come in every window
    proof: bool = False  # find out whether anything points to what survives
    proof_bytes: int = 4 * MIB  # of that capture, each of whose records is read in Python
    exact: bool = True  # trace Python's objects again, with its free lists kept empty
    stepping_s: float = STEPPING_S
    keepers: bool = True  # the proof also finds what keeps the blocks that are not lost
    patient: bool = True  # it also waits for workers that only seem idle, such as those that wait for input


def plan_for(series: Series, judgement: Judgement) -> Plan:
    """As many steps as the measurement took, so that a cache which filled in it fills here too."""
    signals = {finding.signal for finding in judgement.leaks}
    return Plan(
        steps=max(FEWEST_STEPS, series.steps // (2 if series.ending is Ending.MAX_MEMORY else 1)),
        allocations="processes" not in signals,  # each leaked process would write a capture
        proof=any(holder.kind == "unknown" or holder.inferred for holder in judgement.holders),
        small_objects=judgement.cause is not Cause.HEAP or not signals <= {"heap", "threads"},
        bytes_per_step=judgement.growth.value if judgement.leaks and judgement.growth else None,
        in_jumps=judgement.in_jumps,
        # A leak that comes now and then must come in each window.
        stepping_s=max(STEPPING_S, 2 * series.stepping_s * judgement.in_jumps),
    )


def exceeds_measurement(found: Attribution, plan: Plan) -> bool:
    traced = sum(site.bytes_per_step for site in found.sites)
    return plan.bytes_per_step is not None and traced > EXCESS * max(plan.bytes_per_step, 0) + EXCESS_BYTES
