"""The one judge. It does no I/O, so a stored result can be judged again."""

from collections.abc import Mapping, Sequence

from msgspec import structs

from leakbench.model.judgement import WHOLE_TREE, Code, Finding, Grounds, Holder, Judgement, Rate, Traced
from leakbench.model.pools import uses_gpu
from leakbench.model.series import Ending, Series
from leakbench.model.terms import Cause, Verdict
from leakbench.verdict.balance import balance_of
from leakbench.verdict.books import Books, Track, growing_bytes
from leakbench.verdict.findings import findings_of
from leakbench.verdict.floors import floors_of
from leakbench.verdict.holders import holders_by_process, merged
from leakbench.verdict.rules import RULES, Rule
from leakbench.verdict.signals import DESCRIPTORS, PROCESSES, RESIDENT, THREADS, Signal
from leakbench.verdict.stepped import as_if_collected, timeline_of_steps
from leakbench.verdict.thresholds import FEWEST_SAMPLES
from leakbench.verdict.timeline import Subject, Timeline
from leakbench.verdict.trend import theil_sen
from leakbench.verdict.views import live_views, own_bytes
from leakbench.verdict.watched import timeline_of_job

NOT_TRACED = Traced()
# Their absence changes what a verdict can see.
_USUAL_COUNTERS = ("heap", "python", "pss_anonymous", "rss_file")


def judge_steps(series: Series, traced: Traced = NOT_TRACED) -> Judgement:
    if series.ending is Ending.INTERRUPTED and len(live_views(series)) < FEWEST_SAMPLES:
        # Nothing has been collected yet. Only a holder shows that the growth is not garbage.
        early = judge(timeline_of_steps(as_if_collected(series)), traced)
        if early.evidence == "holder":
            return structs.replace(early, findings=tuple(early.leaks))
        if early.doubt_codes == (Code.INTERRUPTED,):
            foreseen = tuple(finding for finding in early.findings if finding.foreseen)
            return structs.replace(early, findings=foreseen)
    return judge(timeline_of_steps(series), traced)


def judge_job(series: Series) -> Judgement:
    return judge(timeline_of_job(series))


def judge(timeline: Timeline, traced: Traced = NOT_TRACED, rules: Mapping[str, Rule] = RULES) -> Judgement:
    books = Books(timeline, traced)
    applied = []
    for name, rule in rules.items():
        entries = books.entries
        rule(books)
        if books.entries > entries:
            applied.append(name)
    return _close(books, applied)


def _close(books: Books, applied: Sequence[str]) -> Judgement:
    timeline, stages = books.timeline, _stages(books)
    findings = [finding for stage in stages for finding in findings_of(books, stage)]
    findings.sort(key=lambda finding: finding.verdict.rank)
    verdict = findings[0].verdict if findings else Verdict.FLAT
    doubts = books.doubts
    if verdict is Verdict.LEAK:
        # A doubt is a reason why a run cannot be called clean. It does not weaken a leak that was seen.
        doubts = [doubt for doubt in doubts if doubt.code in (Code.COUNT_FAILED, Code.OUTSIDE_THE_TREE)]
    elif doubts:
        verdict = Verdict.INCONCLUSIVE

    by_process = holders_by_process(books)
    holders = [merged(books, by_process, stage) for stage in stages]
    tracks = [track for track in books.tracks if track.process in stages[0]]
    floor, counted_floor = floors_of(books)
    return Judgement(
        verdict=verdict,
        evidence=_evidence(holders[0]) if verdict is Verdict.LEAK else None,
        findings=tuple(findings),
        holders=tuple(holder for of_a_stage in holders for holder in of_a_stage),
        doubts=tuple(doubts),
        remarks=tuple(books.remarks),
        rules=tuple(applied),
        balance=balance_of(books, verdict, by_process, stages[0]),
        growth=_growth(books, tracks, findings),
        floor=floor,
        counted_floor=counted_floor,
        in_jumps=any(track.trend.in_jumps for track in books.leaks),
        resident_growth=timeline.resident_growth,
        thread_growth=_handle_growth(THREADS, tracks),
        descriptor_growth=_handle_growth(DESCRIPTORS, tracks),
        peak_bytes=books.series.peak_bytes,
        seconds_per_step=timeline.seconds_per_step,
        unavailable=_unavailable(books.series),
    )


def _stages(books: Books) -> list[list[str]]:
    """Groups the processes that ran at the same time, since only their rates add up. The worst come first."""

    def rank(subject: Subject) -> tuple[bool, float, int]:
        rising = [track for track in books.rising if track.process == subject.name]
        amounts = [amount.verdict.rank for amount in books.amounts if amount.process == subject.name]
        rate = sum(track.trend.rate.value for track in rising if track.in_bytes)
        return not rising, -rate, min(amounts, default=Verdict.FLAT.rank)

    groups: list[list[Subject]] = []
    for subject in sorted(books.timeline.subjects, key=rank):
        if subject.name == WHOLE_TREE:
            continue
        beside = [group for group in groups if all(subject.ran_beside(other) for other in group)]
        if beside:
            beside[0].append(subject)
        else:
            groups.append([subject])
    stages = [[subject.name for subject in group] for group in groups] or [[]]
    # A finding about the whole tree may name a worker that is not judged by itself.
    named = [*(track.process for track in books.tracks), *(amount.process for amount in books.amounts)]
    stages[0] += [name for name in dict.fromkeys(named) if not any(name in stage for stage in stages)]
    return stages


def _evidence(holders: Sequence[Holder]) -> Grounds:
    accused = [holder for holder in holders if holder.accused]
    held = [holder.bytes_per_step for holder in accused if holder.kind == "container"]
    if held and sum(held) >= sum(holder.bytes_per_step for holder in accused) / 2:
        return "holder"
    if any(holder.kind == "lost" for holder in accused):
        return "lost"
    return "trend"


def _growth(books: Books, tracks: Sequence[Track], findings: Sequence[Finding]) -> Rate | None:
    """Of the live bytes in the processes that the verdict is about, and those that ran beside them."""
    if not tracks:
        return None
    if findings and findings[0].verdict is Verdict.LEAK and findings[0].cause is Cause.PROCESSES:
        tree = next(track.subject for track in books.leaks if track.signal is PROCESSES)
        views = [(at, view) for at, view in tree.views if at >= tree.window.since]
        return theil_sen([(at, sum(map(own_bytes, view.values()))) for at, view in views])
    if books.leaks:
        return Rate.total(track.trend.rate for track in growing_bytes(tracks, books.leaks))
    return Rate.total(
        track.trend.rate
        for track in tracks
        if track.in_bytes and (track.signal.exact or track.signal is RESIDENT or track.rises)
    )


def _handle_growth(signal: Signal, tracks: Sequence[Track]) -> float | None:
    own = [track for track in tracks if track.signal is signal]
    return sum(track.trend.rate.value for track in own if track.leaks) if own else None


def _unavailable(series: Series) -> tuple[str, ...]:
    readings = [reading for sample in series.samples for reading in sample.seen.values()]
    expected = list(_USUAL_COUNTERS) if readings else []
    if any("cuda_allocated" in reading for reading in readings):
        expected.append("pinned")
    if any(map(uses_gpu, readings)):
        expected.append("cuda_driver")
    missing = [name for name in expected if not any(name in reading for reading in readings)]
    return tuple(dict.fromkeys([*missing, *series.unreadable]))
