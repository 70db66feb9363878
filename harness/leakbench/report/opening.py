"""The top of an issue, above the folded details: the title, the loop, the evidence and the versions.

These are plain text, except for code between backticks.
"""

from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from msgspec import structs

from leakbench.report import wording
from leakbench.report.dossier import Dossier
from leakbench.report.library import called_by
from leakbench.report.loop import leaking_call, loop_text
from leakbench.report.script import SCRIPT
from leakbench.results import Result, describe
from leakbench.results.attribution import Attribution, Frame, Frames
from leakbench.results.grounds import blamed_container, clues_about, grounds_of, holders_of
from leakbench.results.grounds_text import grounds_text
from leakbench.results.holder_advice import container_of
from leakbench.results.holder_text import entry_text, holder_line
from leakbench.results.makers import package_of
from leakbench.results.signature import blamed_stacks
from leakbench.units import format_bytes
from leakbench.verdict.model import Holder
from leakbench.wording import counted, each

_MOST_HOLDERS = 2


def title(dossier: Dossier, quote: str = "`") -> str:
    """Names the holder, or else the call that leaks. `quote` goes on both sides of that name."""
    result, step = dossier.result, dossier.result.step
    rate, is_in_bytes = describe.rate_text(result), result.leak_findings[0].unit == "bytes"
    if is_in_bytes and step.item and result.bytes_per_step:
        rate = f"{format_bytes(result.bytes_per_step / step.items)} {each(step.item)}"
    holder = blamed_container(result)
    if holder and is_in_bytes and grounds_of(result) == "holder":
        place = dossier.accused if dossier.accused and holder.package else _name(dossier)
        return f"{quote}{_holder_name(holder, result)}{quote} leaks {rate} in {place}"
    if dossier.accused is None:
        return f"{_name(dossier)} leaks {rate}"
    call = call_of(dossier) or (_function(dossier) if dossier.target.pytest_arguments is not None else None)
    if call is None:
        return f"{dossier.accused} leaks {rate}"
    return f"{quote}{call}{quote} leaks {rate} in {dossier.accused}"


def _holder_name(holder: Holder, result: Result) -> str:
    """A maintainer knows the library's class, and not the variable that the workload keeps it in."""
    path = holder.path or ""
    container = container_of(holder, result.series) if result.series else None
    if container and container.package and container.part_of and not path.startswith(container.package):
        return f"{container.part_of}.{path.rpartition('.')[2]}"
    return path


def _name(dossier: Dossier) -> str:
    return dossier.shown.tests[0] if dossier.shown else wording.subject(dossier.result)


def _function(dossier: Dossier) -> str:
    return dossier.target.function.partition("[")[0].rpartition("::")[2]


def _own_line(dossier: Dossier) -> int | None:
    for frames, _ in blamed_stacks(dossier.result)[:1]:
        for frame in frames[len(called_by(dossier.target, frames)) :][:1]:
            return frame.line
    return None


def call_of(dossier: Dossier) -> str | None:
    if not (dossier.accused and dossier.source):
        return None
    entered = [
        frame.function
        for python, native in blamed_stacks(dossier.result)[:1]
        for frame in called_by(dossier.target, python)[-1:] or native
    ]
    place = dossier.source, _function(dossier), _own_line(dossier)
    modules, is_shrunk = dossier.accused.modules, dossier.workload is not None
    return leaking_call(*place, entered, modules, is_shrunk, _leaking_function(dossier, modules))


def _leaking_function(dossier: Dossier, modules: Collection[str]) -> str | None:
    """The library's innermost function in the call stack that is blamed."""
    for python, _ in blamed_stacks(dossier.result)[:1]:
        for frame in called_by(dossier.target, python):
            if package_of(frame) in modules and frame.function.isidentifier():
                module = PurePosixPath(frame.file).with_suffix("").parts
                return ".".join([*(part for part in module if part != "__init__"), frame.function])
    return None


def lead_and_loop(dossier: Dossier) -> tuple[str, str]:
    """The loop is empty where the workload's source cannot be read."""
    target, case = dossier.target, dossier.case
    about = case and (case.variant(target.variant).about or case.spec.title)
    lead = f"{about.rstrip('.')}." if about else ""
    is_a_test = target.pytest_arguments is not None
    if dossier.shown and is_a_test:
        lead = f"Each run of `{dossier.shown.command}` leaves memory behind."
    if not dossier.source or target.file.suffix != ".py":
        return lead, ""
    place = dossier.source, _function(dossier), _own_line(dossier)
    if is_a_test:  # only pytest can call it, so it is shown without a loop
        return lead, loop_text(*place, needs_all=False, most_lines=0)[0]
    loop, is_whole = loop_text(*place, needs_all=not case)
    if is_whole or not dossier.reproduction:
        return lead, loop
    return f"{lead} These are the lines that matter, and the whole script is below.".strip(), loop


def evidence(dossier: Dossier) -> Iterator[str]:
    result, case = dossier.result, dossier.case
    causes = "; ".join(describe.finding_text(leak, result, names_main=False) for leak in result.leak_findings)
    yield f"What grows is {causes}. It was still growing after {counted(result.steps, result.step.name)}."
    # The sentence on the evidence says all that there is to say about lost memory.
    holders = [holder for holder in holders_of(result) if holder.accused and holder.kind != "lost"]
    for holder in holders[:_MOST_HOLDERS]:
        yield _holder_sentence(holder, result)
    yield grounds_text(result)
    if dossier.control and dossier.control.clean:
        about = case and case.variant(str(dossier.control.variant)).about
        how = f" {about.rstrip('.')}." if about else ""
        yield f"The script's control, `{dossier.control.variant}`, does not leak.{how}"
    if releases := _releases(dossier):
        yield releases
    if dossier.shown and dossier.workload:
        more = len(dossier.shown.tests) - 1
        others = f", and in {counted(more, 'other test')}" if more else ""
        yield f"The leak also appears when `{dossier.shown.command}` is repeated{others}."
    if case and case.spec.workaround:
        yield f"Workaround: {case.spec.workaround}"


def _holder_sentence(holder: Holder, result: Result) -> str:
    line = holder_line(holder, result.step, clues_about(holder, result), quote="`")
    if holder.kind == "unknown":
        return f"As for what holds it, {line}."
    entry = entry_text(holder)
    return f"It is held by {line}. Each entry: {entry}." if entry else f"It is held by {line}."


def _releases(dossier: Dossier) -> str:
    def listed(results: list[Result]) -> str:
        return ", ".join(
            f"{measured.release} (the newest)"
            if measured.release == dossier.newest
            else str(measured.release)
            for measured in results
        )

    if not dossier.others:
        return f"{dossier.newest} is the newest release." if dossier.newest else ""
    leaking = [measured for measured in dossier.releases if measured.leaks]
    clean = [measured for measured in dossier.releases if measured.clean]
    text = f"Affected: {listed(leaking)}."
    if clean:
        text += f" Not affected: {listed(clean)}."
    return text


def versions(dossier: Dossier) -> str:
    where, accused = dossier.result.environment, dossier.accused
    assert where
    names = [str(accused), *accused.beneath] if accused else []
    names += [f"Python {where.python}", f"Linux {where.architecture}", where.libc, where.gpu or ""]
    return f"Versions: {', '.join(filter(None, names))}."


def as_in_the_script(dossier: Dossier) -> Attribution:
    """Returns the attribution with the workload's line numbers changed to those of repro.py."""
    found = dossier.attribution
    if not dossier.reproduction:
        return found
    matcher = SequenceMatcher(None, dossier.source.split("\n"), dossier.reproduction.text.split("\n"), False)
    numbers = {
        old + n + 1: new + n + 1 for old, new, size in matcher.get_matching_blocks() for n in range(size)
    }

    def moved(frames: Frames) -> Frames:
        return tuple(map(move, frames))

    def move(frame: Frame) -> Frame:
        is_there = frame.own and frame.file == dossier.target.file.name and frame.line in numbers
        return structs.replace(frame, file=str(SCRIPT), line=numbers[frame.line]) if is_there else frame

    sites = [structs.replace(site, python=moved(site.python)) for site in found.sites]
    sites = [
        structs.replace(site, own_line=f"{own.file}:{own.line}") if (own := site.own_frame) else site
        for site in sites
    ]
    handles = {
        kind: tuple(
            structs.replace(handles, started=moved(handles.started), blocked=moved(handles.blocked))
            for handles in getattr(found, kind)
        )
        for kind in ("threads", "descriptors", "processes")
    }
    return structs.replace(found, sites=tuple(sites), **handles)
