"""An attribution in words: one paragraph of frames for each site, thread, descriptor or process."""

import re
from itertools import takewhile

from msgspec import structs

from leakbench.attribution import Attribution, Frame, Frames, Handles, Site, culprit
from leakbench.catalog import Step
from leakbench.results.describe import per_step

_MOST_SITES = 8
_MOST_HANDLES = 3
_MOST_FRAMES = 6
_LONGEST_LINE = 160
_WORKER_START = ("multiprocessing/process.py", "threading.py")


def headlines(attribution: Attribution) -> list[str]:
    """One line for the largest culprit of each kind."""
    lines = []
    for threads in attribution.threads[:1]:
        places = [f"{verb} {culprit(frames)}" for verb, frames in _places(threads)]
        lines.append(", ".join([f"{threads.name} threads", *places]))
    for processes in attribution.processes[:1]:
        places = [f"{verb} {culprit(frames)}" for verb, frames in _places(processes)]
        lines.append(", ".join([f"{processes.name} processes", *places]))
    lines += [f"descriptors of {descriptors.name}" for descriptors in attribution.descriptors[:1]]
    for site in attribution.sites[:1]:
        native = " < ".join(_short(_without_parameters(frame).function) for frame in site.native[:4])
        python = culprit(site.python)
        lines.append(", from ".join(filter(None, [native, _with_code(python) if python else ""])))
    return [line for line in lines if line]


def paragraphs(attribution: Attribution, step: Step) -> list[str]:
    kinds = {
        "threads": attribution.threads,
        "processes": attribution.processes,
        "descriptors": attribution.descriptors,
    }
    found = [_handles(one, unit, step) for unit, handles in kinds.items() for one in handles[:_MOST_HANDLES]]
    shown = attribution.sites[:_MOST_SITES]
    for index, site in enumerate(shown):
        found.append(_site(site, step, repeats=any(site.python == other.python for other in shown[:index])))
    if rest := attribution.sites[_MOST_SITES:]:
        found.append(
            f"{per_step(sum(site.bytes_per_step for site in rest), 'bytes', step)} at {len(rest)} more"
        )
    return found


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
    native = [_short(str(_without_parameters(frame))) for frame in site.native]
    if len(native) > _MOST_FRAMES:  # the allocator's caller and the library's entry point say most
        native[_MOST_FRAMES - 2 : -2] = ["..."]
    python = _python_lines(site.python)
    lines = native + (python[:1] if repeats else python) or ["(no frames)"]
    return "\n  ".join([f"{per_step(site.bytes_per_step, 'bytes', step)}, in {site.process}", *lines])


def _python_lines(frames: Frames) -> list[str]:
    """From the innermost frame to a little past the culprit, without what merely starts a worker."""
    blamed = culprit(frames)
    if blamed is None:
        return []
    index = frames.index(blamed)
    outer = list(takewhile(lambda frame: not frame.file.endswith(_WORKER_START), frames[index + 1 :]))
    inner = [str(frame) for frame in frames[:index]]
    inner[2:-1] = ["..."] if len(inner) > 4 else inner[2:-1]
    # The culprit may be the library's own wrapper, and then its caller has the line that a user wrote.
    return [*inner, *map(_with_code, [blamed, *outer[:1]]), *map(str, outer[1:3])]


def _with_code(frame: Frame) -> str:
    return f"{frame}: {frame.code}" if frame.code else str(frame)


def _without_parameters(frame: Frame) -> Frame:
    """C++ names come with their whole signature."""
    name = re.sub(r"(?<=[\w>])\((?!anonymous).*", "", frame.function)
    return structs.replace(frame, function=name)


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_LINE else f"{text[: _LONGEST_LINE - 43]}...{text[-40:]}"
