"""A second asv plugin, with which `asv publish` also writes the page."""

from typing import Any

from asv.commands.publish import Publish
from asv.console import log

from leakbench.asv.configuration import commit_timeline, history_root
from leakbench.asv.dashboard import publish
from leakbench.history.store import History


def setup() -> None:
    Publish.run = staticmethod(_publish_with_page)


def _publish_with_page(conf: Any, **options: Any) -> None:
    from leakbench.site.page import write_page  # asv's other commands need not wait for Jinja

    publish(conf, **options)
    history, commits = History(history_root(conf)), commit_timeline(conf)

    def has_results(machine: History) -> bool:
        return bool(machine.commits(commits.package) if commits else machine.revisions())

    # After `asv run --machine NAME`, the only results may be under that name.
    shown = next(filter(has_results, [history, *history.of_every_machine()]), history)
    log.info(f"Wrote {write_page(shown, commits)}")
    for problem in history.unreadable.values():
        log.warning(problem)
