"""Runs everything that a report rests on. Only the target's own measurement is indispensable."""

from collections.abc import Callable, Sequence

from msgspec import Struct, structs
from packaging.version import Version

from leakbench.attribution import Attribution
from leakbench.catalog import Case, Target, case_of
from leakbench.errors import LeakbenchError
from leakbench.explaining import trace, with_attribution
from leakbench.report.gauges import gauges_for
from leakbench.report.reproduction import Reproduction, Trial, reproduce, run_script, staged
from leakbench.results import Result
from leakbench.runner import Settings, run_target, stack_for
from leakbench.wording import Progress, titled


class Dossier(Struct, frozen=True, kw_only=True):
    target: Target
    result: Result
    case: Case | None = None
    control: Result | None = None
    releases: tuple[Result, ...] = ()  # the same variant on each release, this one included, oldest first
    reproduction: Reproduction | None = None
    no_script: str | None = None  # why there is no reproduction of a leak
    unaffected_trial: tuple[str, Trial] | None = None  # the script on a release that does not leak

    @property
    def attribution(self) -> Attribution:
        return self.result.attribution or Attribution()

    @property
    def reproduced(self) -> bool:
        return self.reproduction is not None and self.reproduction.trial.leaked


def gather(
    target: Target,
    settings: Settings,
    progress: Progress,
    known: Sequence[Result],
    on_result: Callable[[Result], None],
) -> Dossier:
    def measured(one: Target, steps: int | None = settings.steps) -> Result:
        title = " on ".join(filter(None, [one.variant, one.release]))
        stored = None if settings.python else _stored(one, known)
        result = stored or run_target(one, structs.replace(settings, steps=steps), titled(progress, title))
        on_result(result)
        return result

    dossier = Dossier(target=target, result=measured(target))
    if dossier.result.judgement is None:
        return dossier
    case = case_of(target)
    control = _control(case, target) if case else None
    # As many steps as the target took, so that the two curves can be compared end to end.
    dossier = structs.replace(dossier, case=case, control=control and measured(control, dossier.result.steps))
    if not dossier.result.leaks:
        return dossier
    others = [] if settings.python or not case else _other_releases(case, target)
    releases = [dossier.result, *map(measured, others)] if dossier.result.release else []
    releases.sort(key=lambda one: Version(one.release or "0"))
    dossier = _with_script(structs.replace(dossier, releases=tuple(releases)), control, settings, progress)
    dossier = _with_unaffected_trial(dossier, settings, progress)
    result = with_attribution(dossier.result, _traced(dossier, settings, progress))
    releases = [result if one is dossier.result else one for one in releases]
    return structs.replace(dossier, result=result, releases=tuple(releases))


def _stored(target: Target, known: Sequence[Result]) -> Result | None:
    wanted = (target.name, target.release, target.device, target.stack)
    usable = (one for one in reversed(known) if one.judgement is not None and one.series)
    return next(
        (
            one
            for one in usable
            if one.environment and (one.name, one.release, one.device, one.environment.stack) == wanted
        ),
        None,
    )


def _control(case: Case, target: Target) -> Target | None:
    name = case.control_of(target.variant)
    if name is None:
        return None
    control = case.target(
        name, target.release if case.library(name) == target.library else None, target.device
    )
    # The nightly job unfreezes the target's stack. A control that shares the stack must follow.
    shared = control.stack == case.target(target.variant, target.release, target.device).stack
    return structs.replace(control, stack=target.stack) if shared else control


def _other_releases(case: Case, target: Target) -> list[Target]:
    own = Version(target.release or "0")
    releases = (release for release in case.releases(target.variant) if Version(release) != own)
    return [case.target(target.variant, release, target.device) for release in releases]


def _with_script(dossier: Dossier, control: Target | None, settings: Settings, progress: Progress) -> Dossier:
    loops = [dossier.target]
    if control and dossier.control and _can_share_a_script(dossier.result, dossier.control):
        loops.append(control)
    gauges = list(gauges_for(dossier.result, dossier.control))
    if not gauges:
        return structs.replace(dossier, no_script="no small script can read the signal that showed the leak.")
    try:
        stack = stack_for(loops[-1], settings, progress)
        return structs.replace(dossier, reproduction=reproduce(loops, gauges, stack, settings, progress))
    except LeakbenchError as error:
        return structs.replace(dossier, no_script=str(error))
    except SyntaxError as error:
        return structs.replace(
            dossier, no_script=f"{error}. Run leakbench in a Python as new as the workload's."
        )


def _can_share_a_script(result: Result, control: Result) -> bool:
    """The control's stack must hold all of the target's."""
    if control.judgement is None or not (result.environment and control.environment):
        return False
    return set(result.environment.packages) <= set(control.environment.packages)


def _with_unaffected_trial(dossier: Dossier, settings: Settings, progress: Progress) -> Dossier:
    """`git bisect run` needs the script to pass on a good release, so try the nearest."""
    unaffected = [index for index, one in enumerate(dossier.releases) if one.clean]
    if not (unaffected and dossier.case and dossier.reproduction and dossier.reproduced):
        return dossier
    own = dossier.releases.index(dossier.result)
    release = dossier.releases[min(unaffected, key=lambda index: (abs(index - own), -index))].release or ""
    progress(f"running repro.py on {release}")
    try:
        stack = stack_for(dossier.case.target(dossier.target.variant, release, dossier.target.device))
        trial = run_script(dossier.reproduction, stack, settings)
    except LeakbenchError as error:
        trial = Trial(None, str(error))
    return structs.replace(dossier, unaffected_trial=(release, trial))


def _traced(dossier: Dossier, settings: Settings, progress: Progress) -> Attribution:
    target, series, judgement = dossier.target, dossier.result.series, dossier.result.judgement
    assert series and judgement
    if not (dossier.reproduction and dossier.reproduced):
        return trace(target, settings, series, judgement, progress)
    # The script is traced in the workload's place, so that line numbers are those that its reader has.
    with staged(dossier.reproduction) as script:
        target = structs.replace(target, file=script, stack=dossier.reproduction.loops[-1].stack)
        return trace(target, settings, series, judgement, progress)
