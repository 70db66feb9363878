"""Says what a run has shown while it still goes on, and keeps that in case it is interrupted."""

import time

from msgspec import structs

from leakbench.catalog import Step, Target
from leakbench.model.judgement import Code, Judgement
from leakbench.model.pools import live_bytes
from leakbench.model.series import Ending, Series
from leakbench.text.describe import per_step
from leakbench.units import format_bytes
from leakbench.verdict.judge import judge_steps
from leakbench.verdict.thresholds import WARM_UP_STEPS
from leakbench.verdict.views import by_process
from leakbench.wording import Progress, silent

_SHOWN_EVERY_S = 0.5  # each line needs a judgement, which takes some hundredths of a second


class Follower:
    """Is told of each sample. It shows the progress, and keeps the run so far."""

    def __init__(self, target: Target, progress: Progress) -> None:
        self.so_far: Series | None = None  # as if the run had been interrupted at its latest sample
        self._target = target
        self._progress = progress
        self._shown_s = time.monotonic()
        # A case has a known answer, and is usually one of many.
        self._shows_findings = progress is not silent and not target.library

    def note(self, series: Series) -> None:
        self.so_far = structs.replace(
            series,
            samples=list(series.samples),
            processes=list(series.processes),
            containers=[container for container in series.containers if container.has_changed],
            ending=Ending.INTERRUPTED,
        )
        step = self._target.step
        if not self._shows_findings or series.steps <= WARM_UP_STEPS:
            self._progress(f"{step.name} {series.steps:,}")
        elif time.monotonic() - self._shown_s >= _SHOWN_EVERY_S:
            self._progress(so_far_text(self.so_far, judge_steps(self.so_far), step))
            self._shown_s = time.monotonic()


def so_far_text(series: Series, judgement: Judgement, step: Step) -> str:
    grown_bytes = _grown_bytes(series)
    parts = [f"memory {'+' if grown_bytes >= 0 else ''}{format_bytes(grown_bytes)}"]
    if path := _leading_holder(judgement):
        parts.append(f"leading holder {path}")
    if judgement.floor:
        parts.append(f"floor {per_step(judgement.floor, 'bytes', step)}")
    else:
        parts.append("no floor yet")
    return f"{step.name} {series.steps:,}, provisional: {', '.join(parts)}"


def _grown_bytes(series: Series) -> int:
    """Since start-up, in the processes that still run. Until the first collection, it includes garbage."""
    samples = [sample for sample in series.samples if sample.step >= WARM_UP_STEPS]
    readings = by_process((sample.step, sample.live or sample.seen) for sample in samples)
    running = [readings[name] for name in series.samples[-1].seen if name in readings]
    return sum(_in_use(own[-1][1]) - _in_use(own[0][1]) for own in running)


def _in_use(reading: dict[str, int]) -> int:
    return live_bytes(reading) or reading.get("rss_anonymous", 0)


def _leading_holder(judgement: Judgement) -> str | None:
    if judgement.holders:
        return judgement.holders[0].path
    return next((doubt.name for doubt in judgement.doubts if doubt.code == Code.INTERRUPTED), None)
