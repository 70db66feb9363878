"""Chooses the one piece of advice that a run's evidence supports."""

from leakbench.advice import COMMAND_LINE, Advice
from leakbench.model.attribution import Site
from leakbench.model.judgement import Code, Finding, Holder
from leakbench.model.pools import MALLOC, PYMALLOC
from leakbench.model.terms import Cause, Verdict
from leakbench.results.grounds import (
    Search,
    blamed_container,
    called_from_own_line,
    clues_about,
    holders_of,
    is_a_direct_c_call,
    package_of,
    sites_of,
)
from leakbench.results.runs import Run, Watched
from leakbench.text.cycles import cycle_advice
from leakbench.text.holder_advice import advice_of
from leakbench.text.peak import peak_advice
from leakbench.text.remedies import remedy_of
from leakbench.text.watched import ATTACH, CHECK, EXPLAIN, if_undecided

_CAUSES_WITH_HOLDERS = (Cause.PYTHON_OBJECTS, Cause.HEAP, Cause.CUDA, Cause.CACHE)
# The remedy for one of these says no more than to look for the holder.
_CAUSES_WITHOUT_REMEDY = (Cause.PYTHON_OBJECTS, Cause.HEAP, Cause.UNCOUNTED)
_LOST = (
    "Report it to the library that allocates it. Until that is fixed, only ending the process frees this "
    "memory, so do the work in workers that you restart now and then, at the cost of their start-up."
)
_LOST_BY_THE_CALLER = (
    "Your own line calls this C function directly. See whether its caller must free what it allocates, and "
    "with which function. If not, report it to the library."
)
_NATIVE = (
    "Look in {library} for a cache with a setting for its size, or for an object of its own to close. "
    "A smaller cache costs speed. If there is neither, and the growth goes on in a longer run and in the "
    "newest release, report it."
)
_OWN_ALLOCATOR = (
    "This memory comes from neither Python's allocator nor malloc, so suspect a library that has an "
    "allocator of its own. To find which, leave out one library's calls at a time, and measure again. Then "
    "see whether its newest release does the same."
)
_COUNT_FAILED = "The count of containers failed, so one of your own may hold this memory."
_KEPT_BY_PYTHON = "Python objects lead to this memory, but leakbench did not find their container."
_FROM_THE_LINE = "Start from the line that allocates it, and follow what that line makes."
_NOT_FOUND = "leakbench did not find what keeps this memory, so it cannot say what would free it."


def to_do(run: Run, advice: Advice = COMMAND_LINE) -> str:
    """Nothing if the run has no verdict, or found no growth."""
    if isinstance(run, Watched) and not (run.leaks and blamed_container(run)) and (text := peak_advice(run)):
        return text
    if run.judgement and Code.INTERRUPTED in run.judgement.doubt_codes:
        return "Run it again, and let it finish."
    if run.verdict is Verdict.INCONCLUSIVE:
        return if_undecided(run) if isinstance(run, Watched) else advice.if_undecided
    if not (run.judgement and run.judgement.findings):
        return ""
    finding = run.judgement.findings[0]
    holder = _holder_to_act_on(run)
    if holder and finding.cause in _CAUSES_WITH_HOLDERS and (text := for_holder(holder, run)):
        return text
    if finding.cause is Cause.GARBAGE:
        return f"{remedy_of(finding)} {cycle_advice(run)}".rstrip()
    if not run.leaks:
        return remedy_of(finding)
    if run.attribution is None:
        return _before_tracing(run, finding, advice)
    if run.series and run.series.is_from_outside:  # a note says why, and what to do about that
        return ""
    if holder and finding.unit == "bytes":
        return _after_tracing(run, finding, holder)
    return _remedy(run, finding)


def _holder_to_act_on(run: Run) -> Holder | None:
    """The largest, unless there is one that the user can do more about."""
    holders = [holder for holder in holders_of(run) if holder.accused == run.leaks]
    if not holders:
        return None
    if follower := next((holder for holder in holders if holder.follows), None):
        return follower
    container = next((holder for holder in holders if holder.path), None)
    if (
        container
        and holders[0].kind == "unknown"
        and 2 * container.bytes_per_step >= holders[0].bytes_per_step
    ):
        return container  # it keeps a third of the growth, and may own the rest
    return holders[0]


def for_holder(holder: Holder, run: Run) -> str:
    """Made afresh from the facts, unless the result was stored without them."""
    if run.series is None:
        return holder.advice
    return advice_of(holder, run.series, sites_of(run))


def _remedy(run: Run, finding: Finding) -> str:
    if finding.cause is not Cause.UNCOUNTED or not (run.series and run.series.samples):
        return remedy_of(finding)
    readings = [
        next((sample.seen[process] for sample in reversed(run.series.samples) if process in sample.seen), {})
        for process in finding.processes.parents
    ]
    were_counted = all(MALLOC.live in reading and PYMALLOC.live in reading for reading in readings)
    return _OWN_ALLOCATOR if were_counted else remedy_of(finding)


def _before_tracing(run: Run, finding: Finding, advice: Advice) -> str:
    remedy = _remedy(run, finding)
    if not isinstance(run, Watched):
        if finding.cause is Cause.UNCOUNTED:
            return remedy
        how_to_trace = advice.trace_memory if finding.unit == "bytes" else advice.trace_handles
        return f"{remedy} {how_to_trace}".rstrip()
    is_attached = run.series is not None and run.series.attached
    if finding.cause is Cause.UNCOUNTED:
        return ATTACH if is_attached else remedy
    explain = ATTACH if is_attached else EXPLAIN
    # No containers were counted, so the memory could be tensors in the user's own list.
    return explain if finding.cause in _CAUSES_WITH_HOLDERS else f"{remedy} {explain}"


def _after_tracing(run: Run, finding: Finding, holder: Holder) -> str:
    sites = sites_of(run)
    if holder.kind == "lost":
        lost_sites = [site for site in sites if site.lost]
        return _LOST_BY_THE_CALLER if lost_sites and is_a_direct_c_call(lost_sites[0]) else _LOST
    if holder.kind == "native":
        site = next(site for site in sites if site.kept_by == "native")
        return _NATIVE.format(library=_called_package(site) or "the library")
    if holder.kind == "container" or (finding.cause is Cause.UNCOUNTED and not sites):
        return _remedy(run, finding)
    # The user cannot close a mapping that a library has made for itself.
    is_a_librarys_mapping = finding.cause is Cause.MAPPING and sites and _allocating_library(sites[0])
    if finding.cause in _CAUSES_WITHOUT_REMEDY or is_a_librarys_mapping:
        text = _without_a_holder(run, holder)
    else:
        text = remedy_of(finding)
    return f"{text} {CHECK}" if isinstance(run, Watched) else text


def _without_a_holder(run: Run, holder: Holder) -> str:
    has_failed = clues_about(holder, run).search is Search.FAILED
    if not sites_of(run):
        return _COUNT_FAILED if has_failed else _NOT_FOUND
    site = sites_of(run)[0]
    if has_failed:
        return f"{_COUNT_FAILED} {_FROM_THE_LINE}"
    if site.kept_by == "python":
        return f"{_KEPT_BY_PYTHON} {_FROM_THE_LINE}"
    if library := _allocating_library(site):
        return f"{_NOT_FOUND} It is allocated in {library}, so see whether the newest release does the same."
    return f"{_NOT_FOUND} {_FROM_THE_LINE}"


def _called_package(site: Site) -> str | None:
    return next((package_of(frame) for frame in called_from_own_line(site) if not frame.standard), None)


def _allocating_library(site: Site) -> str | None:
    """None if the user's own line allocates the memory."""
    if called_from_own_line(site):
        return _called_package(site) or "Python's own library"
    return "a compiled library" if any(not frame.standard for frame in site.native) else None
