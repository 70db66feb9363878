"""Stops a sweep at `--max-time` in the way that Ctrl-C and SIGTERM do."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class OutOfTime(KeyboardInterrupt):
    pass


def _out_of_time(*_: object) -> None:
    raise OutOfTime


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raises OutOfTime in the main thread, whatever it is waiting for."""
    handler = signal.signal(signal.SIGALRM, _out_of_time)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


@contextmanager
def undisturbed() -> Iterator[None]:
    """For writing the summary, which a second Ctrl-C must not cut off."""
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _STOPPING_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
