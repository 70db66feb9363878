"""Prepares the timeline of a watched job. Each process is judged over its own life, by its working time."""

from collections.abc import Sequence
from math import inf

from leakbench.model.judgement import WHOLE_TREE, Code, Note
from leakbench.model.series import MAIN, Series
from leakbench.units import MIB
from leakbench.verdict.clock import Clock
from leakbench.verdict.growth import Window
from leakbench.verdict.lives import Life, is_restarted, lives_of, views_of
from leakbench.verdict.signals import OBJECTS, OF_A_PROCESS, OF_THE_TREE, SHARED
from leakbench.verdict.thresholds import FEWEST_SAMPLES, START_UP_SHARE
from leakbench.verdict.timeline import Phases, Subject, Timeline
from leakbench.verdict.views import View, resident_once
from leakbench.verdict.work import work_clock

# Without a collection, the number of objects is mostly garbage and work in flight.
_SIGNALS = [signal for signal in OF_A_PROCESS if signal is not OBJECTS]
# A process that ran for this share of the job, and could not be judged, may be the one that leaks.
_MISSED_SHARE = 0.25
# Growth that ends with each worker is worth a remark if it is this much in the later half of its life.
_RESTART_GROWTH_BYTES = 4 * MIB


def timeline_of_job(series: Series) -> Timeline:
    lives, views = lives_of(series), views_of(series)
    restarted = [life for life in lives if is_restarted(life, lives)]
    restarted_names = {life.name for life in restarted}
    lasting = [life for life in lives if life.name not in restarted_names]
    judged = [life for life in lasting if life.is_long_enough]
    if not judged:
        return Timeline(series=series, stepped=False, doubts=[Note(Code.TOO_BRIEF)])

    singles = [_single(life, lives, views) for life in judged]
    trees = [_tree(life, views) for life in judged if life.name == MAIN]
    brief = [life for life in lasting if not life.is_long_enough]
    length_s = views[-1][0] - views[0][0]
    missed = [life for life in brief if life.length_s >= _MISSED_SHARE * length_s]
    return Timeline(
        series=series,
        stepped=False,
        subjects=[*singles, *trees],
        groups=_groups(singles, views),
        phases=[_phases(subject) for subject in singles],
        tree_phases=[_phases(subject) for subject in trees],
        doubts=[Note(Code.TOO_BRIEF, process=life.name) for life in missed],
        remarks=_left_out(restarted, brief),
        resident_growth=_resident_growth(views, min(life.readings[0][0] for life in judged)),
        lives=lives,
    )


def _single(life: Life, lives: Sequence[Life], views: Sequence[View]) -> Subject:
    family = {life.name}  # its descendants work for it
    for other in lives:  # a parent comes before its children
        if other.process.parent in family:
            family.add(other.name)
    readings = dict(life.readings)
    with_family = [(at, view | {life.name: readings[at]}) for at, view in views if at in readings]
    return Subject(
        name=life.name,
        processes=[life.name],
        # Shared memory is judged for the whole tree.
        views=[(at, {life.name: reading | {SHARED.name: 0}}) for at, reading in life.readings],
        window=_window(work_clock(with_family, life.name, family), [life]),
        signals=_SIGNALS,
        is_single=True,
        life=life,
    )


def _tree(main: Life, views: Sequence[View]) -> Subject:
    views = [view for view in views if main.readings[0][0] <= view[0] <= main.readings[-1][0]]
    everyone = list(dict.fromkeys(name for _, view in views for name in view))
    window = _window(work_clock(views, None, everyone), [main])
    return Subject(
        name=WHOLE_TREE, processes=everyone, views=views, window=window, signals=OF_THE_TREE, life=main
    )


def _groups(singles: Sequence[Subject], views: Sequence[View]) -> list[Subject]:
    """Puts together the processes whose lives are mostly the same time."""
    clusters: list[list[tuple[Subject, Life]]] = []
    for subject in singles:
        life = subject.life
        assert life
        for cluster in clusters:
            if all(life.shared_s(other) > max(life.length_s, other.length_s) / 2 for _, other in cluster):
                cluster.append((subject, life))
                break
        else:
            clusters.append([(subject, life)])

    groups = []
    for cluster in clusters:
        lives = [life for _, life in cluster]
        names = [life.name for life in lives]
        start_s = max(life.readings[0][0] for life in lives)
        end_s = min(life.readings[-1][0] for life in lives)
        shared = [(at, view) for at, view in views if start_s <= at <= end_s]
        if len(cluster) == 1 or len(shared) < FEWEST_SAMPLES:
            groups += [subject for subject, _ in cluster]
            continue
        window = _window(work_clock(shared, None, names), lives)
        groups.append(
            Subject(name=WHOLE_TREE, processes=names, views=shared, window=window, signals=(), life=lives[0])
        )
    return groups


def _window(clock: Clock, lives: Sequence[Life]) -> Window:
    since = clock.moment_at(clock.length / 2)
    return Window(
        clock=clock,
        since=since,
        span=clock.last_work - since,
        # Tracing slows a job down for a while.
        lenient=any(reading.get("traced") for life in lives for _, reading in life.readings),
        in_flight=True,
    )


def _phases(subject: Subject) -> Phases:
    views, window = subject.views, subject.window
    started_s = window.clock.moment_at(START_UP_SHARE * window.clock.length)
    in_start_up = max(1, sum(at <= started_s for at, _ in views))
    return Phases(
        warm_up=views[:in_start_up],
        undisturbed=views[in_start_up - 1 :],
        seen=views,
        live=[],
        window=[view for view in views if window.since <= view[0] <= window.clock.last_work] or views[-1:],
        neighbours=inf,
    )


def _left_out(restarted: Sequence[Life], brief: Sequence[Life]) -> list[Note]:
    remarks = []
    grown_bytes = max(map(_growth_in_later_half, restarted), default=0)
    if grown_bytes > _RESTART_GROWTH_BYTES:
        remarks.append(Note(Code.FREED_BY_RESTARTS, amount=2 * grown_bytes))
    if scripts := [life for life in brief if life.process.script and not life.process.pooled]:
        remarks.append(Note(Code.BRIEF_PROCESSES, amount=len(scripts)))
    return remarks


def _growth_in_later_half(life: Life) -> int:
    sizes = [reading.get("rss_anonymous", 0) for _, reading in life.readings[len(life.readings) // 2 :]]
    return min(sizes[-2:]) - max(sizes[:2]) if len(sizes) > 2 else 0


def _resident_growth(views: Sequence[View], since_s: float) -> float | None:
    points = [point for point in resident_once(views) if point[0] >= since_s]
    if len(points) < 2:
        return None
    (start_s, first), (end_s, last) = points[0], points[-1]
    return (last - first) / (end_s - start_s)
