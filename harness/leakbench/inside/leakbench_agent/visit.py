"""The agent's stay in a job that was running already. It undoes its changes when leakbench has gone."""

from __future__ import annotations

from leakbench_agent import collecting, forks, quiet, server, thread, watching

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def stay(
    address: str,
    main_thread: int,
    jobs_thresholds: list[tuple[int, int, int]],
    has_loaded: Callable[[], None],
    has_left: Callable[[], None],
) -> None:
    """Answers on the calling thread until leakbench has gone. That thread has paused the collector."""
    try:
        quiet.take_over(jobs_thresholds)
        server.address = address
        collecting.main_thread = main_thread
        server.REQUESTS.update(watching.install())
        thread.last_calls += [_leave, has_left]  # also on the thread that a fork starts
        thread.follow_forks()
        server.connected()
    except BaseException:
        _leave()
        raise
    has_loaded()
    thread.run()


def _leave() -> None:
    forks.switch_off()
    watching.uninstall()
    thread.show_fork_warnings()
    quiet.uninstall()
    server.disconnect()
