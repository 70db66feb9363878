"""The top of an issue, above the folded details: the title, the loop, the evidence and the versions.

These are plain text, except for code between backticks.
"""

from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from msgspec import structs

from leakbench.model.attribution import Attribution, Frame, Frames
from leakbench.model.judgement import Holder
from leakbench.report import wording
from leakbench.report.inputs import ReportInputs
from leakbench.report.library import called_by
from leakbench.report.loop import leaking_call, loop_text
from leakbench.repro.script import SCRIPT
from leakbench.results import Result
from leakbench.results.grounds import blamed_container, clues_about, grounds_of, holders_of, package_of
from leakbench.results.signature import blamed_stacks
from leakbench.text import describe
from leakbench.text.grounds import grounds_text
from leakbench.text.holder_advice import container_of
from leakbench.text.holders import entry_text, holder_line
from leakbench.units import format_bytes
from leakbench.wording import counted, each

_MOST_HOLDERS = 2


def title(inputs: ReportInputs, quote: str = "`") -> str:
    """Names the holder, or else the call that leaks. `quote` goes on both sides of that name."""
    result, step = inputs.result, inputs.result.step
    rate, is_in_bytes = describe.rate_text(result), result.leak_findings[0].unit == "bytes"
    if is_in_bytes and step.item and result.bytes_per_step:
        rate = f"{format_bytes(result.bytes_per_step / step.items)} {each(step.item)}"
    holder = blamed_container(result)
    if holder and is_in_bytes and grounds_of(result) == "holder":
        place = inputs.accused if inputs.accused and holder.package else _name(inputs)
        return f"{quote}{_holder_name(holder, result)}{quote} leaks {rate} in {place}"
    if inputs.accused is None:
        return f"{_name(inputs)} leaks {rate}"
    call = call_of(inputs) or (_function(inputs) if inputs.target.pytest_arguments is not None else None)
    if call is None:
        return f"{inputs.accused} leaks {rate}"
    return f"{quote}{call}{quote} leaks {rate} in {inputs.accused}"


def _holder_name(holder: Holder, result: Result) -> str:
    """A maintainer knows the library's class, and not the variable that the workload keeps it in."""
    path = holder.path or ""
    container = container_of(holder, result.series) if result.series else None
    if container and container.package and container.part_of and not path.startswith(container.package):
        return f"{container.part_of}.{path.rpartition('.')[2]}"
    return path


def _name(inputs: ReportInputs) -> str:
    return inputs.shown.tests[0] if inputs.shown else wording.subject(inputs.result)


def _function(inputs: ReportInputs) -> str:
    return inputs.target.function.partition("[")[0].rpartition("::")[2]


def _own_line(inputs: ReportInputs) -> int | None:
    for frames, _ in blamed_stacks(inputs.result)[:1]:
        for frame in frames[len(called_by(inputs.target, frames)) :][:1]:
            return frame.line
    return None


def call_of(inputs: ReportInputs) -> str | None:
    if not (inputs.accused and inputs.source):
        return None
    entered = [
        frame.function
        for python, native in blamed_stacks(inputs.result)[:1]
        for frame in called_by(inputs.target, python)[-1:] or native
    ]
    place = inputs.source, _function(inputs), _own_line(inputs)
    modules, is_shrunk = inputs.accused.modules, inputs.workload is not None
    return leaking_call(*place, entered, modules, is_shrunk, _leaking_function(inputs, modules))


def _leaking_function(inputs: ReportInputs, modules: Collection[str]) -> str | None:
    """The library's innermost function in the call stack that is blamed."""
    for python, _ in blamed_stacks(inputs.result)[:1]:
        for frame in called_by(inputs.target, python):
            if package_of(frame) in modules and frame.function.isidentifier():
                module = PurePosixPath(frame.file).with_suffix("").parts
                return ".".join([*(part for part in module if part != "__init__"), frame.function])
    return None


def lead_and_loop(inputs: ReportInputs) -> tuple[str, str]:
    """The loop is empty where the workload's source cannot be read."""
    target, case = inputs.target, inputs.case
    about = case and (case.variant(target.variant).about or case.spec.title)
    lead = f"{about.rstrip('.')}." if about else ""
    is_a_test = target.pytest_arguments is not None
    if inputs.shown and is_a_test:
        lead = f"Each run of `{inputs.shown.command}` leaves memory behind."
    if not inputs.source or target.file.suffix != ".py":
        return lead, ""
    place = inputs.source, _function(inputs), _own_line(inputs)
    if is_a_test:  # only pytest can call it, so it is shown without a loop
        return lead, loop_text(*place, needs_all=False, most_lines=0)[0]
    loop, is_whole = loop_text(*place, needs_all=not case)
    if is_whole or not inputs.reproduction:
        return lead, loop
    return f"{lead} These are the lines that matter, and the whole script is below.".strip(), loop


def evidence(inputs: ReportInputs) -> Iterator[str]:
    result, case = inputs.result, inputs.case
    causes = "; ".join(describe.finding_text(leak, result, names_main=False) for leak in result.leak_findings)
    yield f"What grows is {causes}. It was still growing after {counted(result.steps, result.step.name)}."
    # The sentence on the evidence says all that there is to say about lost memory.
    holders = [holder for holder in holders_of(result) if holder.accused and holder.kind != "lost"]
    for holder in holders[:_MOST_HOLDERS]:
        yield _holder_sentence(holder, result)
    yield grounds_text(result)
    if inputs.control and inputs.control.clean:
        about = case and case.variant(str(inputs.control.variant)).about
        how = f" {about.rstrip('.')}." if about else ""
        yield f"The script's control, `{inputs.control.variant}`, does not leak.{how}"
    if releases := _releases(inputs):
        yield releases
    if inputs.shown and inputs.workload:
        more = len(inputs.shown.tests) - 1
        others = f", and in {counted(more, 'other test')}" if more else ""
        yield f"The leak also appears when `{inputs.shown.command}` is repeated{others}."
    if case and case.spec.workaround:
        yield f"Workaround: {case.spec.workaround}"


def _holder_sentence(holder: Holder, result: Result) -> str:
    line = holder_line(holder, result.step, clues_about(holder, result), quote="`")
    if holder.kind == "unknown":
        return f"As for what holds it, {line}."
    entry = entry_text(holder)
    return f"It is held by {line}. Each entry: {entry}." if entry else f"It is held by {line}."


def _releases(inputs: ReportInputs) -> str:
    def listed(results: list[Result]) -> str:
        return ", ".join(
            f"{measured.release} (the newest)" if measured.release == inputs.newest else str(measured.release)
            for measured in results
        )

    if not inputs.others:
        return f"{inputs.newest} is the newest release." if inputs.newest else ""
    leaking = [measured for measured in inputs.releases if measured.leaks]
    clean = [measured for measured in inputs.releases if measured.clean]
    text = f"Affected: {listed(leaking)}."
    if clean:
        text += f" Not affected: {listed(clean)}."
    return text


def versions(inputs: ReportInputs) -> str:
    where, accused = inputs.result.environment, inputs.accused
    assert where
    names = [str(accused), *accused.beneath] if accused else []
    names += [f"Python {where.python}", f"Linux {where.architecture}", where.libc, where.gpu or ""]
    return f"Versions: {', '.join(filter(None, names))}."


def as_in_the_script(inputs: ReportInputs) -> Attribution:
    """Returns the attribution with the workload's line numbers changed to those of repro.py."""
    found = inputs.attribution
    if not inputs.reproduction:
        return found
    matcher = SequenceMatcher(None, inputs.source.split("\n"), inputs.reproduction.text.split("\n"), False)
    numbers = {
        old + n + 1: new + n + 1 for old, new, size in matcher.get_matching_blocks() for n in range(size)
    }

    def moved(frames: Frames) -> Frames:
        return tuple(map(move, frames))

    def move(frame: Frame) -> Frame:
        is_there = frame.own and frame.file == inputs.target.file.name and frame.line in numbers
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
