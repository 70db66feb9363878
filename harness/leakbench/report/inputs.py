"""Runs everything that a report rests on. Only the target's own measurement is indispensable."""

from collections.abc import Callable, Sequence

from msgspec import Struct, structs
from packaging.version import Version

from leakbench.attribution import Attribution
from leakbench.bisection.subject import Subject
from leakbench.catalog import Case, Target, Unreleased, case_of
from leakbench.errors import LeakbenchError
from leakbench.explaining import trace, with_attribution
from leakbench.model.series import MAIN
from leakbench.report.blame import Blame
from leakbench.report.library import Accused, accused_of, as_imported, is_held_by_the_caller
from leakbench.repro.checkouts import Checkout
from leakbench.repro.gauges import gauges_for
from leakbench.repro.neighbours import neighbours
from leakbench.repro.reproduction import Reproduction, Trial, reproduce, run_script
from leakbench.repro.shrinking import shortest, signature_of_script
from leakbench.repro.workload import Workload, laid_out, source_of
from leakbench.results import Result
from leakbench.results.reuse import can_reuse
from leakbench.runner import Settings, run_target, stack_for, unmeasured
from leakbench.stacks import Stack, releases_of
from leakbench.wording import Progress, titled


class Shown(Struct, frozen=True, kw_only=True):
    """The tests of a library in which a sweep found the leak."""

    tests: tuple[str, ...]
    command: str  # runs the test that the report is made from


class ReportInputs(Struct, frozen=True, kw_only=True):
    target: Target
    result: Result  # of `workload`, if there is one
    workload: Workload | None = None  # in place of the target's file
    unshrunk: Result | None = None
    not_shrunk: str | None = None  # why no altered copy could be used, with the remedy
    source: str = ""  # what `result` measured
    case: Case | None = None
    control: Result | None = None
    accused: Accused | None = None
    checkouts: tuple[Checkout, ...] = ()  # the libraries that were imported from source folders
    others: tuple[Result, ...] = ()  # the same workload on other releases
    newest: str | None = None  # the library's newest release, if its index could be asked
    reproduction: Reproduction | None = None
    no_script: str | None = None  # why there is no reproduction of a leak
    unaffected_trial: tuple[str, Trial] | None = None  # the script on a release that does not leak
    shown: Shown | None = None
    bisected: Blame | None = None  # for a target on a commit that a bisection has found

    @property
    def attribution(self) -> Attribution:
        return self.result.attribution or Attribution()

    @property
    def tests_a_project(self) -> bool:
        """False if an installed library is blamed. The workload's own project is then only its caller."""
        return self.shown is not None or self.accused is None

    @property
    def reproduced(self) -> bool:
        return self.reproduction is not None and self.reproduction.trial.leaked

    @property
    def release(self) -> str | None:
        return self.result.release or (self.accused.version if self.accused else None)

    @property
    def releases(self) -> list[Result]:
        """Oldest first, this one included."""
        own = [structs.replace(self.result, release=self.release)] if self.release else []
        return sorted([*own, *self.others], key=lambda measured: Version(measured.release or "0"))

    @property
    def fixed_in(self) -> str | None:
        """The first newer release that is clean, and after which no measured release leaks."""
        fixed = None
        for measured in self.releases:
            if measured.leaks:
                fixed = None
            elif measured.clean and Version(measured.release or "0") > Version(self.release or "0"):
                fixed = fixed or measured.release
        return fixed


class Gatherer:
    """A result in `known` for the same workload, release, device and stack saves measuring it again."""

    def __init__(
        self,
        settings: Settings,
        progress: Progress,
        known: Sequence[Result] = (),
        on_result: Callable[[Result], None] = lambda result: None,
    ) -> None:
        self._settings, self._progress, self._known, self._on_result = settings, progress, known, on_result

    def gather(self, target: Target, bisected: Blame | None = None) -> ReportInputs:
        result = self._measured(target, self._settings)
        if not (result.judgement and result.series):
            return ReportInputs(target=target, result=result)
        case = case_of(target)
        if case and bisected and target.release is None:
            case = structs.replace(case, follows_commits=True)
        inputs = ReportInputs(target=target, result=result, case=case, bisected=bisected)
        if control := _control(inputs):
            # As many steps as the target took, so that the two curves can be compared end to end.
            measured = self._measured(control, structs.replace(self._settings, steps=result.steps))
            inputs = structs.replace(inputs, control=measured)
        if not result.leaks:
            return inputs
        found = trace(target, self._settings, result.series, result.judgement, self._progress)
        inputs = self.with_releases(structs.replace(inputs, result=with_attribution(result, found)))
        shrunk = self.with_script(self._shrunk(inputs))
        if shrunk.workload is None or shrunk.reproduced:
            return shrunk
        why = "The shorter script did not show the leak when it ran by itself, so the whole one is used."
        if shrunk.reproduction and shrunk.reproduction.trial.status is None:
            why += f" {shrunk.reproduction.trial.output}"  # why it was stopped
        return self.with_script(structs.replace(inputs, not_shrunk=why))

    def with_releases(self, inputs: ReportInputs) -> ReportInputs:
        """The newest is tried first, since a leak that it has fixed is not worth a report."""
        with laid_out(inputs.target, inputs.workload) as target:
            source, stack = source_of(target), stack_for(target, self._settings, self._progress)
            try:
                accused = accused_of(target, inputs.result, source, stack, inputs.shown is not None)
            except SyntaxError:  # it is written for a newer Python than leakbench runs in
                accused, source = None, ""
            inputs = _with_checkouts(structs.replace(inputs, source=source, accused=accused), target, stack)
            pins = [] if self._settings.python or not inputs.case else inputs.case.releases(target.variant)
            inputs = self._with_newest(inputs, target, pins)
        own = Version(inputs.release or "0")
        others = [
            self._measured(inputs.case.target(target.variant, release, target.device), self._settings)
            for release in reversed(pins)
            if inputs.case and Version(release) != own
        ]
        return structs.replace(inputs, others=(*inputs.others, *others))

    def with_script(self, inputs: ReportInputs) -> ReportInputs:
        gauges = list(gauges_for(inputs.result, inputs.control))
        if not gauges:
            why = "a standalone script cannot read the memory counter that showed the leak."
            return structs.replace(inputs, no_script=why)
        control = _control(inputs)
        shares = control and inputs.control and _can_share_a_script(inputs.result, inputs.control)
        try:
            with laid_out(inputs.target, inputs.workload) as target:
                loops = [target, control] if control and shares else [target]
                stack = stack_for(loops[-1], self._settings, self._progress)
                script = reproduce(
                    loops, gauges, stack, self._settings, self._progress, inputs.tests_a_project
                )
        except LeakbenchError as error:
            return structs.replace(inputs, no_script=str(error))
        except SyntaxError as error:
            why = f"{error}. Run leakbench in a Python as new as the workload's."
            return structs.replace(inputs, no_script=why)
        return self._with_unaffected_trial(structs.replace(inputs, reproduction=script))

    def _measured(self, target: Target, settings: Settings, release: str | None = None) -> Result:
        title = " on ".join(filter(None, [target.variant, release or target.release]))
        stored = None if settings.python else _stored(target, self._known)
        result = stored or run_target(target, settings, titled(self._progress, title))
        result = structs.replace(result, release=release or result.release)
        self._on_result(result)
        return result

    def _with_newest(self, inputs: ReportInputs, target: Target, pins: Sequence[str]) -> ReportInputs:
        accused = inputs.accused
        if not (accused and accused.version) or accused.is_local:
            return inputs
        subject = Subject.of(target, accused.name, self._settings)
        try:
            listed = [release for release in releases_of(subject.library()) if not release.yanked]
        except LeakbenchError:  # the report then says nothing of the newest release
            return inputs
        finals = [release.version for release in listed if not Version(release.version).is_prerelease]
        newest = max([accused.version, *finals], key=Version)
        inputs = structs.replace(inputs, newest=newest)
        if Version(newest) in map(Version, [accused.version, *pins]):
            return inputs
        try:
            result = self._measured(*subject.named(self._progress).prepare(newest, self._progress), newest)
        except LeakbenchError as error:
            result = structs.replace(unmeasured(target), release=newest).failed_with(error)
        return structs.replace(inputs, others=(result,))

    def _shrunk(self, inputs: ReportInputs) -> ReportInputs:
        """Shrinks a user's workload where that helps and is possible.

        A case is short already. Shrinking relies on screening, which sees neither workers nor a GPU.
        """
        target, result = inputs.target, inputs.result
        in_main = all(list(finding.processes.parents) == [MAIN] for finding in result.leak_findings)
        is_worth_it = inputs.source and not (inputs.case or inputs.fixed_in or is_held_by_the_caller(result))
        if not (is_worth_it and in_main and target.device == "cpu"):
            return inputs
        try:
            stack = stack_for(target, self._settings, self._progress)
            beside = neighbours(inputs.source, [target.file.parent], stack, inputs.tests_a_project).beside
            wanted = signature_of_script(result, target)
            found = shortest(target, Workload(inputs.source, beside), wanted, self._settings, self._progress)
        except LeakbenchError as error:  # the whole workload serves as well
            return structs.replace(inputs, not_shrunk=str(error))
        if found is None:
            return structs.replace(inputs, not_shrunk="No shorter version showed the same leak.")
        return structs.replace(
            inputs, workload=found[0], source=found[0].source, result=found[1], unshrunk=result
        )

    def _with_unaffected_trial(self, inputs: ReportInputs) -> ReportInputs:
        """`git bisect run` needs the script to pass on a good release, so try the nearest."""
        releases = inputs.releases
        unaffected = [index for index, measured in enumerate(releases) if measured.clean]
        if not (unaffected and inputs.accused and inputs.reproduction and inputs.reproduced):
            return inputs
        own = [measured.release for measured in releases].index(inputs.release)
        release = releases[min(unaffected, key=lambda index: (abs(index - own), -index))].release or ""
        self._progress(f"running repro.py on {release}")
        try:
            subject = Subject.of(inputs.target, inputs.accused.name, self._settings).on_stack_of(release)
            stack = stack_for(*subject.named(self._progress).prepare(release, self._progress))
            trial = run_script(inputs.reproduction, stack, self._settings)
        except LeakbenchError as error:
            trial = Trial(None, str(error))
        return structs.replace(inputs, unaffected_trial=(release, trial))


def _with_checkouts(inputs: ReportInputs, target: Target, stack: Stack) -> ReportInputs:
    checkouts = inputs.checkouts
    if target.pytest_arguments is None:  # only the sweep knows a test's search path
        checkouts = neighbours(inputs.source, [target.file.parent], stack, inputs.tests_a_project).checkouts
    accused = as_imported(inputs.accused, checkouts) if inputs.accused else None
    return structs.replace(inputs, checkouts=checkouts, accused=accused)


def _stored(target: Target, known: Sequence[Result]) -> Result | None:
    wanted = (target.name, target.release, target.device, target.stack)
    for result in reversed(known):
        if not (result.judgement and result.series and result.environment):
            continue
        measured = (result.name, result.release, result.device, result.environment.stack)
        if measured == wanted and can_reuse(result, target):
            return result
    return None


def _control(inputs: ReportInputs) -> Target | None:
    case, target = inputs.case, inputs.target
    name = case.control_of(target.variant) if case else None
    if case is None or name is None:
        return None
    control = case.target(
        name, target.release if case.library(name) == target.library else None, target.device
    )
    # The nightly job unfreezes the target's stack. A control that shares the stack must follow.
    shared = control.stack == case.target(target.variant, target.release, target.device).stack
    if shared:
        return structs.replace(control, stack=target.stack)
    if isinstance(control.stack, Unreleased):  # it needs another stack than the one that holds the commit
        return None
    return control


def _can_share_a_script(result: Result, control: Result) -> bool:
    """The control's stack must hold all of the target's."""
    if control.judgement is None or not (result.environment and control.environment):
        return False
    return set(result.environment.packages) <= set(control.environment.packages)
