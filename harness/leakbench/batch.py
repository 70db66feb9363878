"""Measures many targets: several at a time where that cannot change a verdict, and their stacks ahead."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import takewhile
from queue import SimpleQueue
from threading import Event, Thread
from typing import TypeVar

from msgspec import structs

from leakbench.catalog import StackSpec, Target
from leakbench.catalog.find import BUILT_IN
from leakbench.errors import LeakbenchError, explained
from leakbench.explaining import run_explained
from leakbench.measure.limits import default_max_memory_bytes
from leakbench.model.series import Ending
from leakbench.model.terms import Device, Settings
from leakbench.results import Fault, Result
from leakbench.runner import skip_reason, stack_for, stated_steps, unmeasured
from leakbench.units import GIB
from leakbench.wording import Progress

# A run may grow by 1 GiB, beside its libraries, its workers and the copies that a census makes.
_BYTES_FOR_A_JOB = 4 * GIB
_MOST_JOBS = 8  # their supervisors share one interpreter
_HARD_STOPS = (Ending.MAX_MEMORY, Ending.TIMEOUT)

Item = TypeVar("Item")
Measured = tuple[int, Result]  # with the target's place in the list


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0))
    return max(1, min(cores, default_max_memory_bytes() // _BYTES_FOR_A_JOB, _MOST_JOBS))


def _was_cut_short(result: Result) -> bool:
    """A run that meets a hard stop in the middle of a step fails, and has no ending."""
    if result.series is None:
        return False
    return result.series.ending in _HARD_STOPS or (result.fault is Fault.WORKLOAD and result.verdict is None)


class Batch:
    """Progress and results reach the caller in its own thread. Each measurement has a fresh process."""

    def __init__(
        self,
        targets: Sequence[Target],
        settings: Settings,
        jobs: int | None = None,
        before_tracing: Callable[[int, Result], None] = lambda place, result: None,
    ) -> None:
        """`before_tracing` gets a verdict that tracing is about to add to, with its target's place."""
        self._before_tracing = before_tracing
        self.broken: dict[StackSpec | None, LeakbenchError] = {}  # each is tried only once
        self._targets = targets
        self._settings = settings
        self._jobs = jobs or default_jobs()
        self._all_may_share = jobs is not None  # only its author knows whether a case needs a port or a file

    def run(self, measuring: Callable[[Target, str], None], building: Progress) -> Iterator[Measured]:
        """Gives each result as soon as it is known."""
        places = range(len(self._targets))
        shared = [place for place in places if self._can_share(self._targets[place])]
        alone = set(places) - set(shared if len(shared) > 1 else ())
        if len(shared) > 1:
            for place, result in self._together(shared, measuring, building):
                if self._jobs > 1 and _was_cut_short(result):
                    alone.add(place)  # it had only its share of the machine
                else:
                    yield place, result
        for place in sorted(alone):
            target = self._targets[place]
            self._build(target, building)
            tell, store = partial(measuring, target), partial(self._before_tracing, place)
            yield place, self._measure(target, self._settings, tell, store)

    def _can_share(self, target: Target) -> bool:
        """A neighbour would take steps from a run that is timed, and would share its card or its folder."""
        is_timed = stated_steps(target, self._settings) is None
        may_share = self._all_may_share or target.file.is_relative_to(BUILT_IN)
        return may_share and not is_timed and target.device is Device.CPU and not self._settings.cwd

    def _together(
        self, places: Sequence[int], measuring: Callable[[Target, str], None], building: Progress
    ) -> Iterator[Measured]:
        jobs, waiting = min(self._jobs, len(places)), deque(places)
        each_bytes = self._settings.max_memory_bytes or default_max_memory_bytes() // jobs
        settings = structs.replace(self._settings, max_memory_bytes=each_bytes)
        built: dict[int, Future[None]] = {place: Future() for place in places}
        ended = Event()
        news: SimpleQueue[Measured | BaseException | Callable[[], None]] = SimpleQueue()

        def build() -> None:
            for place in takewhile(lambda _: not ended.is_set(), places):
                self._build(self._targets[place], lambda text: news.put(partial(building, text)))
                built[place].set_result(None)

        def measure() -> None:
            for place in popped(waiting):
                built[place].result()
                target = self._targets[place]
                tell = partial(_later, news.put, partial(measuring, target))
                store = partial(_later, news.put, partial(self._before_tracing, place))
                news.put((place, self._measure(target, settings, tell, store)))

        for work in (build, *[measure] * jobs):
            # When leakbench is interrupted it does not wait for them: each child ends with its line to us.
            Thread(target=_passing_on_errors, args=(work, news.put), daemon=True).start()
        try:
            for _ in places:
                while callable(item := news.get()):
                    item()
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            ended.set()
            waiting.clear()

    def _build(self, target: Target, progress: Progress) -> None:
        if target.stack and not (self._settings.python or skip_reason(target) or target.stack in self.broken):
            try:
                with explained():
                    stack_for(target, self._settings, progress)
            except LeakbenchError as error:
                self.broken[target.stack] = error

    def _measure(
        self, target: Target, settings: Settings, progress: Progress, store: Callable[[Result], None]
    ) -> Result:
        if (error := self.broken.get(target.stack)) and not skip_reason(target):
            return unmeasured(target).failed_with(error)
        return run_explained(target, settings, progress, store)


def popped(waiting: deque[Item]) -> Iterator[Item]:
    """Several threads can take from one queue with this, and each item goes to only one of them."""
    while True:
        try:
            yield waiting.popleft()
        except IndexError:
            return


def _later(put: Callable[[Callable[[], None]], None], call: Callable[..., None], news: object) -> None:
    put(partial(call, news))


def _passing_on_errors(work: Callable[[], None], put: Callable[[BaseException], None]) -> None:
    try:
        work()
    except BaseException as error:
        put(error)
