"""Puts the tests that show the same leak together, and marks the leaks that a baseline lacks. No I/O."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec import structs

from leakbench.results.sameness import (
    Blamed,
    Earlier,
    Origin,
    Sighting,
    is_same_call,
    is_same_leak,
    is_same_origin,
    origins_of,
)
from leakbench.results.sweeps import Leak, Outcome, Status, Sweep
from leakbench.units import format_bytes

Item = TypeVar("Item", bound=Blamed)


def by_culprit(found: Iterable[Item]) -> list[list[Item]]:
    """Items with the fewest culprits start the groups, so a test that shows two leaks does not merge them."""
    groups: list[list[Item]] = []
    for item in sorted(found, key=lambda item: (len(item.culprits), item.culprits)):
        for group in groups:
            if is_same_leak(origins_of(item), origins_of(group[0])):
                group.append(item)
                break
        else:
            groups.append([item])
    return groups


def joined(leaks: Iterable[Leak]) -> list[Leak]:
    """Merges leaks that have the same main culprit, or that have the same call and share any culprit."""
    groups: list[list[Leak]] = []
    for group in by_culprit(leaks):
        for earlier in groups:
            if any(_is_same_call(leak, other) for leak in group for other in earlier):
                earlier.extend(group)
                break
        else:
            groups.append(group)
    return list(map(_as_one, groups))


def _is_same_call(leak: Leak, other: Leak) -> bool:
    return is_same_call(leak.call, origins_of(leak), other.call, origins_of(other))


def _as_one(group: Sequence[Leak]) -> Leak:
    best = min(group, key=lambda leak: (leak.script is None, len(leak.script or "")))
    tests = dict.fromkeys([*best.tests, *sorted(test for leak in group for test in leak.tests)])
    culprits = dict.fromkeys(name for leak in (best, *group) for name in leak.culprits)
    return structs.replace(best, tests=tuple(tests), culprits=tuple(culprits))


def against(leaks: Iterable[Leak], outcomes: Iterable[Outcome], baseline: Sweep | None) -> tuple[Leak, ...]:
    """Marks the leaks that the baseline lacks as new, and puts them first.

    A leak that is new in only some of its tests is split in two. A second leak in a test gets its own entry.
    """
    marked = [structs.replace(leak, new=True) for leak in leaks]
    if baseline is not None:
        marked = _marked(marked, {outcome.id: outcome for outcome in outcomes}, baseline)
    return tuple(sorted(marked, key=lambda leak: (not leak.new, -leak.bytes_per_run, leak.tests)))


def _marked(leaks: Sequence[Leak], outcomes: Mapping[str, Outcome], baseline: Sweep) -> list[Leak]:
    was_clean = {outcome.id for outcome in baseline.having(Status.CLEAN)}
    now = _sightings(leaks, outcomes)
    earlier = Earlier(
        _sightings(baseline.leaks, {outcome.id: outcome for outcome in baseline.tests}).values(),
        was_clean=was_clean.__contains__,
        is_vacated=lambda test: test not in outcomes or outcomes[test].status is Status.CLEAN,
    )
    seen_first = sorted(now, key=lambda test: not earlier.has_seen(test))
    new_origins = {test: earlier.compare(now[test]).new for test in seen_first}
    marked = []
    for leak in leaks:
        new_tests = [test for test in leak.tests if _origin_in(now[test], leak) in new_origins[test]]
        known_tests = [test for test in leak.tests if test not in new_tests]
        for tests, is_new in ((new_tests, True), (known_tests, False)):
            if tests:
                marked.append(structs.replace(_part_of(leak, tests, outcomes), new=is_new))
    failing = {test for leak in marked if leak.new for test in leak.tests}
    second = {test: origins for test, origins in new_origins.items() if test not in failing}
    return [*marked, *joined(_second_leaks(second))]


def _sightings(leaks: Iterable[Leak], outcomes: Mapping[str, Outcome]) -> dict[str, Sighting]:
    found = {}
    for leak in leaks:
        for test in leak.tests:
            outcome = outcomes.get(test)
            shown = outcome if outcome and outcome.culprits else leak
            found[test] = Sighting(test=test, bytes_per_run=shown.bytes_per_run, origins=origins_of(shown))
    return found


def _origin_in(sighting: Sighting, leak: Leak) -> Origin:
    """The origin for which the test is listed under this leak."""
    main = origins_of(leak)[0]
    return next((origin for origin in sighting.origins if is_same_origin(origin, main)), sighting.origins[0])


def _part_of(leak: Leak, tests: Sequence[str], outcomes: Mapping[str, Outcome]) -> Leak:
    """The report stays with the first test, from which it was written."""
    if tests[0] == leak.tests[0]:
        return structs.replace(leak, tests=tuple(tests))
    part = structs.replace(
        leak, tests=tuple(tests), title=f"{tests[0]} leaks", call=None, report=None, script=None
    )
    if first := outcomes.get(tests[0]):
        return structs.replace(part, evidence=first.reason, bytes_per_run=first.bytes_per_run)
    return part


def _second_leaks(new_origins: Mapping[str, Sequence[Origin]]) -> Iterator[Leak]:
    for test, origins in sorted(new_origins.items()):
        if origins:
            culprits = as_culprits(origins)
            yield Leak(
                tests=(test,),
                title=f"{test} has a second leak",
                culprits=tuple(origin.name for origin in culprits),
                origins=culprits,
                evidence=origin_text(culprits[0]),
                bytes_per_run=sum(origin.bytes_per_run for origin in culprits),
            )


def as_culprits(origins: Iterable[Origin]) -> tuple[Origin, ...]:
    """A lesser origin of a test is the culprit of its second leak."""
    return tuple(structs.replace(origin, culprit=True) for origin in origins)


def origin_text(origin: Origin) -> str:
    if origin.bytes_per_run:
        return f"{origin.name}; {format_bytes(origin.bytes_per_run)} per run"
    return origin.name
