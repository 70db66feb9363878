"""Measures one workload: steps it in the bursts that the pacer asks for, and takes a sample after each."""

from collections.abc import Callable
from contextlib import closing

from msgspec import Struct

from leakbench.errors import LeakbenchError
from leakbench.measure import failures, nvml
from leakbench.measure.cards import JobCards
from leakbench.measure.census.paused import Census, LevelProcesses
from leakbench.measure.limits import OverLimit
from leakbench.measure.room import Rooms
from leakbench.measure.sampler import Sampler
from leakbench.measure.session import Launch, OutOfTime, Session, start
from leakbench.measure.shared_memory import count_unowned_files, shm_used_bytes
from leakbench.model.series import Burst, Ending, Sample, Series
from leakbench.model.terms import Device

Pacer = Callable[[Series], Burst | Ending]
Afterwards = Callable[[Session, Series], None]  # uses the workload between its last sample and its clean-up

NOT_LISTED = (
    "The GPU's driver lists none of these processes, "
    "so only GPU memory that PyTorch, JAX or CuPy allocates was measured."
)


class Measurement(Struct, frozen=True):
    series: Series
    failure: LeakbenchError | None = None
    steps_done: int = 0  # before the failure, which may be more than were sampled
    gpu: str | None = None  # the name of the cards that it was seen to use


class Conduct(Struct, frozen=True, kw_only=True):
    """What the caller decides about a run."""

    pacer: Pacer
    level_processes: LevelProcesses
    is_short: bool  # its length is stated, or it is quick
    afterwards: Afterwards | None = None


def measure(launch: Launch, conduct: Conduct) -> Measurement:
    with start(launch) as session, closing(session.tree):
        series = Series(processes=session.tree.processes)
        gpu = launch.target.device is Device.CUDA
        series.gpu_bytes = nvml.largest_bytes() if gpu else None
        sampler = Sampler(series, session.tree, session.contained.shared_memory, session.ask, gpu)
        census = Census(session, series, conduct.level_processes, conduct.is_short)
        cards = JobCards(session.tree)
        try:
            try:
                can_go_on = _sample_until_done(session, series, sampler, census, conduct.pacer)
            finally:
                census.ledger.drop_unchanged()
                series.peak_bytes = max(series.peak_bytes or 0, session.watchdog.peak_bytes)
                series.processes = list(series.processes)  # those that start from now on are no part of it
            if gpu and series.samples:
                cards.look(series.samples[-1].seen)
                if not any("cuda_driver" in reading for reading in series.samples[-1].seen.values()):
                    series.notes.append(NOT_LISTED)
            for worker, returncode in session.tree.unreplaced.items():
                raise failures.lost_worker(series.steps, worker.name, returncode)
            if can_go_on:
                if conduct.afterwards:
                    conduct.afterwards(session, series)
                session.clean_up()
        except LeakbenchError as error:
            return Measurement(series, error, session.steps, cards.name)
        return Measurement(series, gpu=cards.name)


def _sample_until_done(
    session: Session, series: Series, sampler: Sampler, census: Census, pacer: Pacer
) -> bool:
    """False if a hard stop ended the run."""
    shm_used, rooms = [], Rooms(series, session.tree)
    try:
        order: Burst | Ending = Burst(steps=1, live=False, census=False)
        while isinstance(order, Burst):
            session.pause(order.rest_s)
            if order.steps:
                sampler.before_steps()
                pause = session.step(order.steps, order.seconds, order.growth_bytes)
                series.asynchronous, series.notes = pause.asynchronous, pause.notes
                seen = sampler.seen(detailed=not order.live)
                series.samples.append(
                    Sample(step=session.steps, time_s=0, stepping_s=pause.stepping_s, seen=seen)
                )
                rooms.look(seen)
                shm_used.append(shm_used_bytes())
            sample = series.samples[-1]
            if order.live:
                census.look_at_garbage()
                sample.live = sampler.live(order.thorough, session.pause, earlier=sample.live or {})
            if order.census:
                census.take(last=order.thorough)
            sample.time_s = round(session.elapsed_s, 6)
            with session.clock_stopped():
                order = pacer(series)
        series.ending = order
        if order not in (Ending.TIMEOUT, Ending.STEPS):  # the trial takes further steps
            count_unowned_files(series, shm_used, session.pause, session.step)
    except OverLimit as error:
        series.ending = Ending.MAX_MEMORY
        series.notes.append(str(error))
        if not series.samples:
            raise
        return False
    except OutOfTime:
        series.ending = Ending.TIMEOUT
        return False
    return True
