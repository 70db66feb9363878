"""What the user can do about each kind of finding, and what it costs, when no holder says more."""

from leakbench.advice import COMMAND_LINE
from leakbench.model.judgement import TRANSIENT, Finding
from leakbench.model.pools import BY_COUNTER
from leakbench.model.terms import Cause, Verdict
from leakbench.text.causes import CAUSES
from leakbench.text.describe import is_block_being_filled

RUN_LONGER = COMMAND_LINE.if_undecided
RESTARTS = (
    "This memory is freed only when the workers restart. "
    "To see whether it is a leak, measure again with persistent workers."
)
_BLOCK = "Allow for the whole block, or allocate a smaller one if you can do with fewer entries."


def remedy_of(finding: Finding) -> str:
    if finding.verdict is Verdict.BOUNDED and TRANSIENT in finding.processes.parents:
        return RESTARTS
    if is_block_being_filled(finding):
        return _BLOCK
    # A result of another release may name a pool that this one does not have.
    return remedy(finding.verdict, finding.cause, finding.signal) or finding.remedy


def remedy(verdict: Verdict, cause: Cause, signal: str) -> str:
    if verdict is Verdict.INCONCLUSIVE:
        return RUN_LONGER
    if cause is Cause.ALLOCATOR:
        return BY_COUNTER[signal].remedy if signal in BY_COUNTER else ""
    return CAUSES[cause].remedy if cause in CAUSES else ""
