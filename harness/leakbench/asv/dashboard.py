"""`asv publish`, with steps in a graph judged by the same rule as `asv compare`."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from asv.commands.publish import Publish

from leakbench.asv.configuration import history_root, own_settings, timeline_of
from leakbench.asv.export import export_revision, figure_of
from leakbench.asv.repository import TimelineRepo
from leakbench.files import write_atomically
from leakbench.history.figures import Level
from leakbench.history.store import History

# asv's form of a step: first revision, last revision + 1, value, least value, error.
GraphStep = tuple[int, int, float, float, float]
Point = tuple[int, float | None, float | None]  # revision, value, weight

_NAMING_SCRIPT = r"""
((names) => new MutationObserver(() => {
  for (const element of document.querySelectorAll("td a, .tooltip-inner")) {
    for (const node of element.childNodes) {
      const named = node.data?.replace(/\b[0-9a-f]{8}\b/g, (hash) => names[hash] ?? hash);
      if (named !== node.data) node.data = named;
    }
  }
}).observe(document, { childList: true, subtree: true }))(%s);
"""
# Otherwise the newest release's name runs off the edge.
_LABEL_STYLE = """
#main-graph > div[style*="top: -2ex"] { white-space: nowrap; transform: translateX(-75%); }
"""
_publish = Publish.run


def publish(conf: Any, **options: Any) -> None:
    mark_outdated(conf)
    _publish(conf, **options)
    site = Path(conf.html_dir)
    _hide_empty_benchmarks(site)
    if own_settings(conf).package is None:
        _name_revisions(site, TimelineRepo(conf.repo, conf.project))


def mark_outdated(conf: Any, names: Iterable[str] = ()) -> None:
    """Writes asv's files again, since a case may have changed. Without `names`, all but the nights'."""
    timeline = timeline_of(conf)
    revisions = list(map(timeline.find, names)) or [
        revision for revision in timeline.revisions if not revision.night
    ]
    for history in History(history_root(conf)).of_every_machine():
        for revision in revisions:
            stored = ((scenario, history.latest(revision, scenario.name)) for scenario in timeline.scenarios)
            if any(result and result.workload_digest for _, result in stored):
                export_revision(history, revision, Path(conf.results_dir), timeline.scenarios)


def detect_steps(graph: Any, pool: object = None) -> None:
    """Replaces `Graph.detect_steps`, whose fit finds steps in noise and slows with a long history."""
    graph._steps = [steps_in(graph.get_data(), figure_of(graph.benchmark_name).can_regress)]


def steps_in(points: list[Point], can_regress: bool) -> list[GraphStep]:
    """A new step starts where a value clearly differs from the first value of the current step.

    A benchmark that cannot regress has a single step, which holds its last value.
    """
    steps: list[GraphStep] = []
    start = Level(0.0)
    for revision, value, weight in points:
        if value is None:
            continue
        level = Level(value, 1 / weight if weight else 0.0)  # asv's weight is 2 / the interval's width
        if not steps or (can_regress and (level.above(start) or start.above(level))):
            start = level
            steps.append((revision, revision + 1, value, value, 0.0))
        else:
            first, _, opening, least, _ = steps[-1]
            steps[-1] = (first, revision + 1, opening if can_regress else value, min(least, value), 0.0)
    return steps


def _hide_empty_benchmarks(site: Path) -> None:
    """Cases that were not run, and CUDA on a machine without it, would fill the grid with blank charts."""
    index = json.loads((site / "index.json").read_bytes())
    charted = {file.stem for file in (site / "graphs" / "summary").glob("*.json")}
    index["benchmarks"] = {name: about for name, about in index["benchmarks"].items() if name in charted}
    write_atomically(site / "index.json", json.dumps(index))


def _name_revisions(site: Path, repo: TimelineRepo) -> None:
    """asv shows a commit by its hash, which here tells a reader nothing."""
    names = {commit[:8]: revision.name for commit, revision in repo.timeline.by_hash.items()}
    feed = (site / "regressions.xml").read_text(encoding="utf-8")
    link_text = re.compile(r"(?:(?<=&gt;)|(?<=\.\.\.))[0-9a-f]{8}\b")
    write_atomically(site / "regressions.xml", link_text.sub(lambda hit: names.get(hit[0], hit[0]), feed))
    for file, addition in (("asv.js", _NAMING_SCRIPT % json.dumps(names)), ("asv.css", _LABEL_STYLE)):
        write_atomically(site / file, (site / file).read_bytes() + addition.encode())
