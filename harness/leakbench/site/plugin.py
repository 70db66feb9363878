"""A second asv plugin, with which `asv publish` also writes the page."""

from pathlib import Path
from typing import Any

from asv.commands.publish import Publish
from asv.console import log

from leakbench.asv.dashboard import publish
from leakbench.history.store import History


def setup() -> None:
    Publish.run = staticmethod(_publish_with_page)


def _publish_with_page(conf: Any, **options: Any) -> None:
    from leakbench.site.page import write_page  # asv's other commands need not wait for Jinja

    publish(conf, **options)
    history = History(Path(conf.repo))
    # After `asv run --machine NAME`, the only results may be under that name.
    shown = next(
        (candidate for candidate in [history, *history.of_every_machine()] if candidate.revisions()), history
    )
    log.info(f"Wrote {write_page(shown)}")
    for problem in history.unreadable.values():
        log.warning(problem)
