"""Judges a watched job: each process over its own life, and then all of them together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import structs

from leakbench.measure.series import MAIN, Series
from leakbench.terms import Cause, Verdict
from leakbench.units import format_bytes
from leakbench.verdict.conclusion import conclude
from leakbench.verdict.holders import merge_holders
from leakbench.verdict.leaks import add_rates
from leakbench.verdict.life_verdict import judge_life, judge_tree
from leakbench.verdict.lives import Life, in_turn_with, is_restarted, lives_of, views_of
from leakbench.verdict.model import Finding, Judgement, ProcessNames, Span
from leakbench.verdict.thresholds import MOST, PAGES_BYTES, START_UP_SHARE
from leakbench.verdict.tracks import View, resident_once
from leakbench.wording import counted

_TOO_BRIEF = "{} ran too briefly after its imports for a verdict."
_RESTARTED = (
    "Each worker grows by up to {}, which is freed only when the worker restarts. "
    "To see whether it is a leak, watch the job with persistent workers."
)
_MAY_RESTART = (
    "{} grew for as long as it ran, but another worker then replaced it. "
    "If workers restart after each epoch, this growth does not add up."
)
_IN_SHUTDOWN = (
    "{} grew by {} in the last tenth of its run. leakbench treats that part as shutdown, "
    "and did not judge it."
)
Judged = tuple[Life, Judgement]


def judge_watched(series: Series) -> Judgement:
    lives, views = lives_of(series), views_of(series)
    restarted = [life for life in lives if is_restarted(life, lives)]
    lasting = [life for life in lives if not any(life is one for one in restarted)]
    judged = [(life, _judge_among(life, lives, series, views)) for life in lasting if life.is_long_enough]
    if not judged:
        return conclude(series, [], None, [_TOO_BRIEF.format("The job")])
    judged += [(life, judge_tree(series, life, views)) for life, _ in judged if life.name == MAIN]
    brief = [life for life in lasting if not life.is_long_enough]
    length_s = views[-1][0] - views[0][0]
    doubts = [_TOO_BRIEF.format(one.name) for one in brief if one.length_s >= START_UP_SHARE * length_s]
    notes = [
        *doubts,
        *_left_out(restarted, [one for one in brief if one.process.script and not one.process.pooled]),
    ]
    stages = list(map(_together, _stages(judged)))
    first, findings = stages[0], [one for stage in stages for one in stage.findings]
    resident = [
        point for point in resident_once(views) if point[0] >= min(one.readings[0][0] for one, _ in judged)
    ]
    return structs.replace(
        first,
        verdict=Verdict.INCONCLUSIVE if doubts and first.verdict is not Verdict.LEAK else first.verdict,
        findings=tuple(sorted(findings, key=lambda one: one.verdict.rank)),
        holders=tuple(one for stage in stages for one in stage.holders),
        floor=first.floor if first.verdict is Verdict.LEAK else _largest(stage.floor for stage in stages),
        resident_growth=(resident[-1][1] - resident[0][1]) / (resident[-1][0] - resident[0][0])
        if len(resident) > 1
        else None,
        notes=tuple(dict.fromkeys([*(note for stage in stages for note in stage.notes), *notes])),
    )


def _largest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _total(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _family(life: Life, lives: Sequence[Life]) -> set[str]:
    family = {life.name}
    for other in lives:  # a parent comes before its children
        if other.process.parent in family:
            family.add(other.name)
    return family


def _judge_among(life: Life, lives: Sequence[Life], series: Series, views: Sequence[View]) -> Judgement:
    judgement = judge_life(series, life, views, _family(life, lives))
    is_helper = life.ended and life.length_s < START_UP_SHARE * max(one.length_s for one in lives)
    if judgement.verdict is Verdict.INCONCLUSIVE and is_helper:
        # It cannot be watched for longer, and has given everything back.
        return structs.replace(judgement, verdict=Verdict.FLAT, findings=(), holders=(), notes=(), floor=None)
    if judgement.verdict is Verdict.LEAK:
        if any(not other.ended for other in in_turn_with(life, lives)):
            findings = [
                structs.replace(one, verdict=Verdict.INCONCLUSIVE) if one.verdict is Verdict.LEAK else one
                for one in judgement.findings
            ]
            notes = (*judgement.notes, _MAY_RESTART.format(life.name))
            return structs.replace(
                judgement, verdict=Verdict.INCONCLUSIVE, findings=tuple(findings), notes=notes
            )
    elif life.shutdown_bytes > max(PAGES_BYTES, MOST * life.readings[-1][1].get("rss_anonymous", 0)):
        note = _IN_SHUTDOWN.format(life.name, format_bytes(life.shutdown_bytes))
        return structs.replace(judgement, notes=(*judgement.notes, note))
    return judgement


def _left_out(restarted: Sequence[Life], brief: Sequence[Life]) -> list[str]:
    def growth(life: Life) -> int:
        sizes = [reading.get("rss_anonymous", 0) for _, reading in life.readings[len(life.readings) // 2 :]]
        return min(sizes[-2:]) - max(sizes[:2]) if len(sizes) > 2 else 0

    grown = max(map(growth, restarted), default=0)
    notes = [_RESTARTED.format(format_bytes(grown / MOST))] if grown > PAGES_BYTES else []
    return notes + [f"{counted(len(brief), 'Python process')} ran too briefly to be judged."] * bool(brief)


def _stages(judged: Sequence[Judged]) -> list[list[Judgement]]:
    """Groups processes that ran at the same time, since only their rates add up. Worst verdict first."""

    def rank(pair: Judged) -> tuple[int, float]:
        return pair[1].verdict.rank, -(pair[1].growth.value if pair[1].growth else 0)

    stages: list[list[Judged]] = []
    for life, judgement in sorted(judged, key=rank):
        beside = (one for one in stages if all(_overlap(life, other) for other, _ in one))
        if stage := next(beside, None):
            stage.append((life, judgement))
        else:
            stages.append([(life, judgement)])
    return [[judgement for _, judgement in stage] for stage in stages]


def _overlap(one: Life, other: Life) -> bool:
    shared_s = min(one.last_s, other.last_s) - max(one.born_s, other.born_s)
    return shared_s >= MOST * min(one.length_s, other.length_s)


def _together(stage: Sequence[Judgement]) -> Judgement:
    first = stage[0]
    alike: dict[object, list[Finding]] = defaultdict(list)
    for finding in (one for judgement in stage for one in judgement.findings):
        alike[finding.verdict, finding.cause, finding.unit].append(finding)
    leaking = [one for one in stage if one.verdict is Verdict.LEAK]
    return structs.replace(
        first,
        findings=tuple(map(_as_one, alike.values())),
        growth=add_rates(one.growth for one in leaking or stage if one.growth) if first.growth else None,
        floor=_largest(one.floor for one in leaking or stage),
        counted_floor=_largest(one.counted_floor for one in leaking or stage),
        thread_growth=_total(one.thread_growth for one in stage),
        descriptor_growth=_total(one.descriptor_growth for one in stage),
        holders=merge_holders([holder for one in stage for holder in one.holders]),
        notes=tuple(note for one in leaking or stage for note in one.notes),
    )


def _as_one(findings: Sequence[Finding]) -> Finding:
    first, spans = findings[0], [one.span for one in findings if one.span]
    parents = {name: parent for one in findings for name, parent in one.processes.parents.items()}
    amounts = [one.amount for one in findings]
    latest = max(spans, key=lambda span: span.stopped_s, default=None)
    return structs.replace(
        first,
        processes=ProcessNames(
            {name: parents[name] for name in sorted(parents, key=lambda name: (len(name), name))}
        ),
        rate=first.rate and add_rates(one.rate for one in findings if one.rate),
        # Processes map the same files, so their file pages cannot be added up.
        amount=first.amount and (_largest if first.cause is Cause.FILE_PAGES else _total)(amounts),
        span=latest and Span(min(span.began_s for span in spans), latest.stopped_s, latest.until),
    )
