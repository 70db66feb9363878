"""What a watched job held at its peak, or shortly before it ran out of memory."""

import signal

from msgspec import structs

from leakbench.model.judgement import Code
from leakbench.model.peak import KILLED, Holding, Peak, PeakSite
from leakbench.model.series import MAIN, Series
from leakbench.results.grounds import blamed_container
from leakbench.results.runs import Watched
from leakbench.text.describe import quantity
from leakbench.text.holder_advice import known_advice
from leakbench.text.holders import kind_with_owner, telling_frames, with_code
from leakbench.text.processes import title_of
from leakbench.text.watched import clock_text
from leakbench.units import MIB, format_bytes

# A peak is shown if it is this much above the usual size, as a factor and in bytes.
_NOTABLE_FACTOR, _NOTABLE_BYTES = 1.5, 64 * MIB
_LEAK_FACTOR = 2  # a steady leak ends at up to this many times its usual size
_MOST_SHOWN = 3
_SHOWN_SHARE = 0.03  # a holder or a line with less of the peak is left out
_WITH_GRAPH = (
    "Its tensors keep their autograd graphs. Unless you need their gradients, make them under "
    "torch.no_grad(), or keep tensor.detach() instead."
)
_EXPLAIN = "To learn what is alive at the peak, and which line allocates it, watch the job with --explain."


def is_shown(run: Watched) -> bool:
    """A steady leak peaks at its end, which says nothing new once its holder is known."""
    if not (run.peak and run.series):
        return False
    if has_died(run):
        return True
    if run.series.attached and _notable_holders(run, run.peak) and not blamed_container(run):
        return True
    if _grown_holder(run):
        return True
    if run.leaks and (blamed_container(run) or not run.peak.holders):
        return _is_above(run.peak.size_bytes, _LEAK_FACTOR * run.peak.usual_bytes)
    return _is_above(run.peak.size_bytes, run.peak.usual_bytes) or _has_climbing_peaks(run)


def _grown_holder(run: Watched) -> Holding | None:
    """Two inventories can show the holder of a leak, where a busy machine allowed too few counts."""
    if not (run.peak and run.leaks) or blamed_container(run):
        return None
    least_bytes = _SHOWN_SHARE * run.peak.size_bytes
    return next((holder for holder in run.peak.holders if holder.grown_bytes >= least_bytes), None)


def has_died(run: Watched) -> bool:
    """A scheduler that enforces a memory limit sends SIGKILL, and the kernel does not count that."""
    is_killed = run.exit_status == -signal.SIGKILL and run.reason is not None
    return is_killed or (run.peak is not None and run.peak.out_of_memory is not None)


def _notable_holders(run: Watched, peak: Peak) -> list[Holding]:
    """Until a job that was running has a verdict, even a small holder of the user's may be the one."""
    is_a_first_look = run.series is not None and run.series.attached and not run.decided
    return [
        holder
        for holder in peak.holders
        if holder.size_bytes >= _SHOWN_SHARE * peak.size_bytes or (is_a_first_look and holder.package is None)
    ][:_MOST_SHOWN]


def _has_climbed(run: Watched, peak: Peak) -> bool:
    return has_died(run) or _is_above(peak.size_bytes, peak.usual_bytes)


def _is_above(peak_bytes: int, level_bytes: int) -> bool:
    return peak_bytes >= max(_NOTABLE_FACTOR * level_bytes, level_bytes + _NOTABLE_BYTES)


def _has_climbing_peaks(run: Watched) -> bool:
    return run.judgement is not None and Code.PEAKS_CLIMB in run.judgement.doubt_codes


def peak_rows(run: Watched) -> list[tuple[str, str]]:
    """Each row is a label and its text."""
    peak = run.peak
    if not (peak and is_shown(run)):
        return []
    rows = [("peak", _peak_text(peak, run.series))]
    rows += [("largest", holding_text(holder, run.series)) for holder in _notable_holders(run, peak)]
    sites = [site for site in _by_line(peak.sites) if site.size_bytes >= _SHOWN_SHARE * peak.size_bytes]
    rows += [("peak by", _site_text(site)) for site in sites[:_MOST_SHOWN]]
    has_raised = peak.out_of_memory not in (None, KILLED)
    if peak.stack and (has_raised or (_has_climbed(run, peak) and not sites)):
        lines = [with_code(frame) for frame in telling_frames(peak.stack)]
        rows.append(("raised" if has_raised else "running", "\nin ".join(lines)))
    return rows


def _peak_text(peak: Peak, series: Series | None) -> str:
    text = f"{format_bytes(peak.size_bytes)} at {clock_text(peak.at_s)}"
    if _is_above(peak.size_bytes, peak.usual_bytes):
        text += f", where {format_bytes(peak.usual_bytes)} was usual"
    who = title_of(peak.failed_process, series)
    if peak.out_of_memory == KILLED:
        text += f". The kernel killed {who} for want of memory"
    elif peak.out_of_memory:
        text += f". Then {who} raised {peak.out_of_memory}"
    if peak.holders and peak.counted_at_s is not None:
        text += f". What follows was alive at {clock_text(peak.counted_at_s)}"
    if peak.uncounted and not peak.holders:
        text += f". What was alive could not be counted: {peak.uncounted}"
    return text + "." if ". " in text else text


def holding_name(holder: Holding) -> str:
    return holder.path + (f" in {holder.function}()" if holder.function else "")


def holding_kind(holder: Holding) -> str:
    """For example "a list of 30 entries"."""
    kind = kind_with_owner(holder.type, holder.package)
    return kind if holder.entries is None else f"{kind} of {quantity(holder.entries, 'entries')}"


def holding_size(holder: Holding) -> str:
    text = ("about " if holder.estimated else "") + format_bytes(holder.size_bytes)
    return f"{text}, {format_bytes(holder.gpu_bytes)} of it on the GPU" if holder.gpu_bytes else text


def holding_text(holder: Holding, series: Series | None) -> str:
    title = title_of(holder.process, series)
    where = "" if title == MAIN else f" in {title}"
    text = f"{holding_name(holder)}{where}, {holding_kind(holder)}: {holding_size(holder)}"
    if not holder.entry:
        return text
    cell = "" if holder.cell is None else f", from In[{holder.cell}]"
    return f"{text}\n{'most of it' if holder.entries is None else 'largest entry'}: {holder.entry}{cell}"


def _by_line(sites: tuple[PeakSite, ...]) -> list[PeakSite]:
    """Merges those that show the same frames."""
    merged: dict[object, PeakSite] = {}
    for site in sites:
        key = tuple(telling_frames(site.python)), site.gpu
        size_bytes = site.size_bytes + (merged[key].size_bytes if key in merged else 0)
        merged[key] = structs.replace(merged.get(key, site), size_bytes=size_bytes)
    return sorted(merged.values(), key=lambda site: -site.size_bytes)


def _site_text(site: PeakSite) -> str:
    lines = "\nthrough ".join(with_code(frame) for frame in telling_frames(site.python))
    where = " on the GPU" if site.gpu else ""
    return f"{lines}\n{format_bytes(site.size_bytes)}{where}, of what was allocated while it was traced"


def holding_advice(holder: Holding) -> str:
    """Nothing unless leakbench knows this holder, or what it holds."""
    return known_advice(holder) or (_WITH_GRAPH if holder.with_graph else "")


def peak_advice(run: Watched) -> str:
    """Nothing if the peak is not the job's trouble, or if its holder is not known."""
    peak = run.peak
    if not (peak and is_shown(run)):
        return ""
    is_the_trouble = has_died(run) or _has_climbing_peaks(run)
    if run.attribution is None:
        return _EXPLAIN if is_the_trouble or not (run.leaks or run.clean) else ""
    if grown := _grown_holder(run):
        growth = f"{holding_name(grown)} grew by {format_bytes(grown.grown_bytes)} between two inventories."
        return f"{growth} {holding_advice(grown) or 'Remove from it what you no longer need.'}"
    if not peak.holders or peak.holders[0].size_bytes < _SHOWN_SHARE * peak.size_bytes:
        return ""
    largest = peak.holders[0]
    if known := holding_advice(largest):
        return known
    if not (is_the_trouble or (_is_above(peak.size_bytes, peak.usual_bytes) and not run.leaks)):
        return ""
    return (
        f"To lower the peak, start with {holding_name(largest)}. Keep less of it at once, as by working in "
        "smaller pieces, or free it before the next stage begins."
    )
