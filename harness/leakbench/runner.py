"""Takes a target through every stage: its stack, the measurement, the verdict, the result."""

import time
from datetime import datetime, timezone
from pathlib import Path
from sys import executable

from msgspec import Struct, structs

from leakbench import stacks
from leakbench.catalog import StackSpec, Target, read_case
from leakbench.catalog.digest import workload_digest
from leakbench.endless import Additions
from leakbench.errors import LeakbenchError, UsageError, explained
from leakbench.measure.containment import run_contained, workload_environment
from leakbench.measure.failures import Hung, Returned
from leakbench.measure.kernels import missing_kernels
from leakbench.measure.limits import default_max_memory_bytes, descriptor_limit
from leakbench.measure.nvml import gpu_name
from leakbench.measure.session import Launch
from leakbench.measure.supervisor import Afterwards, Conduct, Measurement, measure
from leakbench.model.series import Budgets, Burst, Ending, Series
from leakbench.model.terms import DEFAULT_BUDGET_S, Device, Settings, Verdict
from leakbench.results import Failed, Judged, Result, Skipped
from leakbench.results.environment import describe_environment
from leakbench.stacks import Stack
from leakbench.text.sentences import with_sentences
from leakbench.text.so_far import Follower
from leakbench.verdict.judge import judge_steps
from leakbench.verdict.pacing import FEWEST_STEPS, Pacer, Prover, level_processes
from leakbench.verdict.thresholds import FEWEST_SAMPLES
from leakbench.verdict.views import live_views
from leakbench.wording import Progress, silent

DEFAULTS = Settings()
# A run ends once it has opened this share of the descriptors that it may have, well before opening fails.
_DESCRIPTOR_SHARE = 0.3
_NO_GPU = "No NVIDIA GPU is visible. Run it on a machine that has one, with its driver installed."


class Hooks(Struct, frozen=True, kw_only=True):
    """Where tracing enters a run."""

    prove: Prover | None = None
    afterwards: Afterwards | None = None


NO_HOOKS = Hooks()


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a measurement, with what the run had shown by then."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


def available_devices() -> tuple[Device, ...]:
    return (Device.CPU, Device.CUDA) if gpu_name() else (Device.CPU,)


def stack_for(target: Target, settings: Settings = DEFAULTS, progress: Progress = silent) -> Stack:
    return stack_of(target.stack, settings, progress)


def stack_of(spec: StackSpec | None, settings: Settings, progress: Progress) -> Stack:
    if settings.python or spec is None:
        return stacks.own_stack(settings.python or Path(executable))
    if isinstance(spec, stacks.CommitSpec):
        return stacks.ensure_commit_stack(spec, progress)
    return stacks.ensure_stack(spec, progress)


def run_target(
    target: Target, settings: Settings = DEFAULTS, progress: Progress = silent, hooks: Hooks = NO_HOOKS
) -> Result:
    """A skip or a failure is a result too, so that one target never stops the others."""
    started = time.monotonic()
    result = unmeasured(target)
    if not skip_reason(target, settings):
        try:
            with explained():
                result = _run(result, target, settings, progress, hooks)
        except LeakbenchError as error:
            result = result.failed_with(error)
    return structs.replace(result, duration_s=round(time.monotonic() - started, 3))


def skip_reason(target: Target, settings: Settings = DEFAULTS) -> str | None:
    if target.device is Device.CPU:
        return target.skip
    if not gpu_name():
        return _NO_GPU
    # A case knows the kernels of its own stack, and not those of the user's interpreter.
    return target.skip or (None if settings.python else missing_kernels(target))


def unmeasured(target: Target) -> Result:
    return Result(
        case=target.case,
        variant=target.variant,
        release=target.release,
        device=target.device,
        outcome=Skipped(skip_reason(target) or "It has not been run."),
        library=target.library,
        workload=None if target.library else f"{target.file}:{target.function}",
        workload_digest=workload_digest(target),
        step=target.step,
        control=target.control,
        expectation=target.expectation,
        started=datetime.now(timezone.utc).replace(microsecond=0),
    )


def _run(result: Result, target: Target, settings: Settings, progress: Progress, hooks: Hooks) -> Result:
    stack = stack_for(target, settings, progress)
    if not stack.built and target.library:
        target = _without_evidence(_with_installed_release(target, stack))
        result = structs.replace(result, release=target.release, expectation=target.expectation)
    result = structs.replace(result, environment=describe_environment(target, stack))
    if reason := target.skip or _missing_requirement(target, stack, settings):
        return structs.replace(result, outcome=Skipped(" ".join([reason, *stack.warnings])))
    follower = Follower(target, progress)
    progress("starting")
    try:
        measurement = _measure_whole(target, stack, settings, follower, hooks)
    except KeyboardInterrupt as interruption:
        if follower.so_far is None or type(interruption) is not KeyboardInterrupt:
            raise
        series = follower.so_far
        outcome = Judged(with_sentences(judge_steps(series), series, settings.advice))
        raise Interrupted(
            structs.replace(result, series=series, steps=series.steps, outcome=outcome)
        ) from None
    series, failure = measurement.series, measurement.failure
    if measurement.gpu and result.environment:
        result = structs.replace(result, environment=structs.replace(result.environment, gpu=measurement.gpu))
    judgement = with_sentences(judge_steps(series), series, settings.advice)
    result = structs.replace(result, series=series, steps=series.steps)
    # A failure is never a clean result, but it does not undo a leak, which may well be its cause.
    if failure and (judgement.verdict is not Verdict.LEAK or isinstance(failure, UsageError)):
        so_far = (
            structs.replace(judgement, verdict=Verdict.INCONCLUSIVE, evidence=None)
            if judgement.findings
            else None
        )
        return structs.replace(result, outcome=Failed.of(failure, so_far))
    return structs.replace(result, outcome=Judged(judgement, str(failure) if failure else None))


def stated_steps(target: Target, settings: Settings) -> int | None:
    """None if the clock decides the run's length."""
    return settings.steps or (None if settings.quick or settings.budget_s else target.steps)


def launch_of(target: Target, stack: Stack, settings: Settings = DEFAULTS) -> Launch:
    return Launch(
        target=target,
        python=stack.python,
        env=stack.env | target.env,
        timeout_s=settings.timeout_s,
        max_memory_bytes=settings.max_memory_bytes or default_max_memory_bytes(),
        cwd=settings.cwd,
        advice=settings.advice,
    )


def _measure_whole(
    target: Target, stack: Stack, settings: Settings, follower: Follower, hooks: Hooks
) -> Measurement:
    first = _measure(target, stack, settings, follower, hooks)
    if not _deserves_a_second_run(first, settings):
        return first
    # Now that its length is known, the samples can be spread over it.
    again = _measure(target, stack, structs.replace(settings, steps=first.steps_done), follower)
    return structs.replace(
        first,
        series=max(again.series, first.series, key=lambda attempt: len(live_views(attempt))),
        failure=again.failure if isinstance(first.failure, Returned) else first.failure,
    )


def _measure(
    target: Target, stack: Stack, settings: Settings, follower: Follower, hooks: Hooks = NO_HOOKS
) -> Measurement:
    launch = launch_of(target, stack, settings)
    descriptors = min(Budgets().descriptors, _DESCRIPTOR_SHARE * descriptor_limit())
    budgets = Budgets(seconds=settings.budget_s or DEFAULT_BUDGET_S, descriptors=descriptors)
    steps = stated_steps(target, settings)
    additions = Additions(target)
    pacer = Pacer(
        budgets,
        launch.max_memory_bytes,
        settings.timeout_s,
        steps,
        settings.quick,
        hooks.prove,
        additions.is_endless,
    )

    def pace(series: Series) -> Burst | Ending:
        follower.note(series)
        return pacer(series)

    is_short = bool(steps) or settings.quick
    conduct = Conduct(
        pacer=pace, level_processes=level_processes, is_short=is_short, afterwards=hooks.afterwards
    )
    measurement = measure(launch, conduct)
    if pacer.ended_on_proof:
        for container in measurement.series.containers:
            container.added_at = additions.line_for(container)
    return measurement


def _deserves_a_second_run(measurement: Measurement, settings: Settings) -> bool:
    """Whether it ran long enough for a verdict, but ended or failed before the samples for one were taken."""
    failure = measurement.failure
    if failure is None or measurement.steps_done < FEWEST_STEPS or isinstance(failure, Hung | UsageError):
        return False
    if isinstance(failure, Returned) and settings.steps is None:
        return True
    return measurement.series.ending is None and len(live_views(measurement.series)) < FEWEST_SAMPLES


def _with_installed_release(target: Target, stack: Stack) -> Target:
    """In the user's own interpreter, the installed release decides what is expected."""
    assert target.library is not None
    package = target.stack.library.package if target.stack and target.stack.library else target.library
    version = stack.version_of(target.library) or stack.version_of(package)
    if version is None:  # on PYTHONPATH, with no metadata
        return structs.replace(target, release=None)
    release = version.partition("+")[0]
    return read_case(target.file.parent).target(target.variant, release, target.device)


def _without_evidence(target: Target) -> Target:
    """The case's evidence does not apply to the user's own build, whose function names may differ."""
    expectation = target.expectation and structs.replace(target.expectation, evidence=None)
    return structs.replace(target, expectation=expectation)


def _missing_requirement(target: Target, stack: Stack, settings: Settings) -> str | None:
    env = workload_environment(stack.env | target.env, target.device)
    for module in target.requires:
        argv = [str(stack.python), "-c", "import sys; __import__(sys.argv[1])", module]
        completed = run_contained(
            argv, env, settings.timeout_s, settings.max_memory_bytes, advice=settings.advice
        )
        if completed.returncode:
            why = completed.output.strip().rpartition("\n")[2]
            return (
                f"It needs {module}, which cannot be imported ({why}). "
                f"See the README of {target.case}. {settings.advice.use_case_stack}"
            ).rstrip()
    return None
