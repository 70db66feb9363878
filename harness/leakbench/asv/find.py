"""`asv find`. asv's own search names a revision even when nothing has changed, so this one checks."""

import math
import re
from collections.abc import Callable
from typing import Any

from asv.console import log

from leakbench.asv.export import ENVIRONMENT
from leakbench.asv.figures import FIGURES, Figure, Level, benchmark_name
from leakbench.asv.revisions import Revision
from leakbench.asv.session import Session
from leakbench.asv.tracks import Track
from leakbench.errors import LeakbenchError, UsageError
from leakbench.runner import Settings, available_devices


def find(conf: Any, range_spec: str, bench: str, invert: bool = False, **options: Any) -> int:
    if set(options.get("env_spec") or ()) - {ENVIRONMENT}:
        raise UsageError("`asv find` builds a stack for each release. Leave out --python and -E.")
    session = Session(conf, options.get("machine"), Settings(), save=not options.get("skip_save"))
    track, figure = _one_benchmark(session, bench)
    # The start of the range stays in: it is the release against which the others are judged.
    selected = session.timeline.select(range_spec, with_start=True)
    revisions = [revision for revision in selected if session.timeline.runs_on(track, revision)]
    if len(revisions) < 2:
        raise UsageError(f"{track.name} runs on fewer than two releases in {range_spec}. Widen the range.")
    session.discover()

    def level_of(revision: Revision) -> Level | None:
        if (revision, track.name) not in session.results:
            log.info(f"For {revision.name}:")
        with log.indent():
            level = figure.level(session.measure(track, revision))
        if level is None or math.isnan(level.value):
            return None
        return Level(-level.value, level.margin) if invert else level

    direction = "improvement" if invert else "regression"
    if (found := greatest_rise(revisions, level_of)) is None:
        log.error(f"No {direction} between {revisions[0].name} and {revisions[-1].name}.")
        return 1
    log.info(f"Greatest {direction} found: {found[1].name} (since {found[0].name})")
    return 0


def greatest_rise(
    revisions: list[Revision], level_of: Callable[[Revision], Level | None]
) -> tuple[Revision, Revision] | None:
    """Halves the range towards the larger rise, stepping round the revisions that give no figure."""
    remaining = list(revisions)

    def settle(place: Callable[[], int]) -> Level:
        while len(remaining) >= 2:
            if level := level_of(remaining[place()]):
                return level
            del remaining[place()]
        raise LeakbenchError("Fewer than two of the releases could be measured, for the reasons above.")

    low, high = settle(lambda: 0), settle(lambda: -1)
    if not high.above(low):
        return None
    while len(remaining) > 2:
        half = len(remaining) // 2
        if (middle := level_of(remaining[half])) is None:
            del remaining[half]
        elif middle.value - low.value >= high.value - middle.value:
            remaining, high = remaining[: half + 1], middle
        else:
            remaining, low = remaining[half:], middle
    return remaining[0], remaining[1]


def _one_benchmark(session: Session, bench: str) -> tuple[Track, Figure]:
    """A pattern that picks out one track, but no one figure of it, means its live growth."""
    tracks = session.tracks([bench])
    if len(tracks) > 1:
        tracks = [track for track in tracks if track.device in available_devices()]
    if len(tracks) != 1:
        example = benchmark_name((tracks or session.timeline.tracks)[0].name, FIGURES[0])
        raise UsageError(f"{bench!r} matches {len(tracks)} variants. Name one benchmark, such as {example}.")
    return tracks[0], next(each for each in FIGURES if re.search(bench, benchmark_name(tracks[0].name, each)))
