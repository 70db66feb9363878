"""An attribution in words: one paragraph of frames for each site, thread, descriptor or process."""

from itertools import takewhile

from msgspec import structs

from leakbench.attribution import Attribution, Frame, Frames, Handles, Site, culprit
from leakbench.catalog import Step
from leakbench.results import Result
from leakbench.results.signature import blamed_handles, blamed_sites
from leakbench.text.describe import per_step
from leakbench.text.holders import telling_frames, with_code
from leakbench.wording import counted

_MOST_SITES = 8
_MOST_HANDLES = 3
_MOST_FRAMES, _MOST_NATIVE_FRAMES = 6, 3
_LONGEST_LINE = 160
_WORKER_START = ("multiprocessing/process.py", "threading.py")


def paragraphs(attribution: Attribution, step: Step) -> list[str]:
    kinds = {
        "threads": attribution.threads,
        "processes": attribution.processes,
        "descriptors": attribution.descriptors,
    }
    found = []
    for unit, origins in kinds.items():
        found += [_handles(handles, unit, step) for handles in origins[:_MOST_HANDLES]]
    shown = attribution.sites[:_MOST_SITES]
    for index, site in enumerate(shown):
        found.append(_site(site, step, repeats=any(site.python == other.python for other in shown[:index])))
    if rest := attribution.sites[_MOST_SITES:]:
        found.append(
            f"{per_step(sum(site.bytes_per_step for site in rest), 'bytes', step)} from "
            f"{counted(len(rest), 'other call stack')}"
        )
    return found


def origin(result: Result) -> str:
    """Describes the most important call stack in a few lines."""
    for unit, handles in blamed_handles(result)[:1]:
        places = [f"{verb} {culprit(frames)}" for verb, frames in _places(handles)]
        return "\n  ".join([f"The {unit} are {handles.name[:_LONGEST_LINE]}", *places])
    found = result.attribution or Attribution()
    for site in blamed_sites(found)[:1]:
        native = [_native_line(frame) for frame in site.native[:_MOST_NATIVE_FRAMES]]
        python = [with_code(frame) for frame in reversed(telling_frames(site.python))]
        return "\n  ".join([_share_text(site, found, result.step), *native, *python])
    return ""


def _share_text(site: Site, found: Attribution, step: Step) -> str:
    traced = sum(other.bytes_per_step for other in found.sites)
    rate = per_step(site.bytes_per_step, "bytes", step)
    text = f"{site.bytes_per_step / traced:.0%} of the traced growth ({rate})" if traced > 0 else rate
    if site.carries_bytes_per_step:
        carried = per_step(site.carries_bytes_per_step, "bytes", step)
        text += f", with which another {carried} is lost,"
    return f"{text} is allocated in"


def _native_line(frame: Frame) -> str:
    return _short(str(structs.replace(frame, function=frame.short_function)))


def _places(handles: Handles) -> list[tuple[str, Frames]]:
    return [pair for pair in (("started at", handles.started), ("blocked at", handles.blocked)) if pair[1]]


def _handles(handles: Handles, unit: str, step: Step) -> str:
    lines = [
        f"{per_step(handles.per_step, unit, step)}, in {handles.process}: {handles.name[:_LONGEST_LINE]}"
    ]
    for verb, frames in _places(handles):
        lines += [f"  {verb}", *(f"    {line}" for line in _python_lines(frames))]
    return "\n".join(lines)


def _site(site: Site, step: Step, repeats: bool) -> str:
    native = list(map(_native_line, site.native))
    if len(native) > _MOST_FRAMES:  # the allocator's caller and the library's entry point say most
        native[_MOST_FRAMES - 2 : -2] = ["..."]
    python = _python_lines(site.python)
    lines = native + (python[:1] if repeats else python) or ["(no frames)"]
    if site.own_frame and with_code(site.own_frame) not in lines and not repeats:
        lines = [*(line for line in lines if line != str(site.own_frame)), "...", with_code(site.own_frame)]
    lost = ""
    if site.lost:
        lost = ". Only lost blocks point to these" if site.carried else ". Nothing points to these blocks"
    return "\n  ".join([f"{per_step(site.bytes_per_step, 'bytes', step)}, in {site.process}{lost}", *lines])


def _python_lines(frames: Frames) -> list[str]:
    """From the innermost frame to a little past the culprit, without what merely starts a worker."""
    blamed = culprit(frames)
    if blamed is None:
        return []
    index = frames.index(blamed)
    outer = list(takewhile(lambda frame: not frame.file.endswith(_WORKER_START), frames[index + 1 :]))
    inner = [str(frame) for frame in frames[:index]]
    if inner:  # the line that allocates can be the cause, though it is Python's own
        inner[0] = with_code(frames[0])
    inner[2:-1] = ["..."] if len(inner) > 4 else inner[2:-1]
    # The culprit may be the library's own wrapper, and then its caller has the line that a user wrote.
    return [*inner, *map(with_code, [blamed, *outer[:1]]), *map(str, outer[1:3])]


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_LINE else f"{text[: _LONGEST_LINE - 43]}...{text[-40:]}"
