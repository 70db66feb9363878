"""Puts the tests that share a culprit together. No I/O."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from msgspec import structs

from leakbench.sweep.model import Leak


class _Blamed(Protocol):
    @property
    def culprits(self) -> tuple[str, ...]: ...


class _Reduced(_Blamed, Protocol):
    """A leak whose script may have been shrunk to one call."""

    @property
    def call(self) -> str | None: ...


Blamed = TypeVar("Blamed", bound=_Blamed)


def by_culprit(found: Iterable[Blamed]) -> list[list[Blamed]]:
    """Items with the fewest culprits start the groups, so a test that shows two leaks does not merge them."""
    groups: list[list[Blamed]] = []
    for one in sorted(found, key=lambda one: (len(one.culprits), one.culprits)):
        for group in groups:
            if one.culprits[0] in group[0].culprits:
                group.append(one)
                break
        else:
            groups.append([one])
    return groups


def joined(leaks: Iterable[Leak]) -> list[Leak]:
    """Merges leaks that have the same main culprit, or that have the same call and share any culprit."""
    groups: list[list[Leak]] = []
    for group in by_culprit(leaks):
        for other in groups:
            if any(share_call_and_culprit(one, two) for one in group for two in other):
                other.extend(group)
                break
        else:
            groups.append(group)
    return list(map(_as_one, groups))


def share_call_and_culprit(one: _Reduced, other: _Reduced) -> bool:
    return bool(one.call and one.call == other.call and {*one.culprits} & {*other.culprits})


def _as_one(group: Sequence[Leak]) -> Leak:
    best = min(group, key=lambda leak: (leak.script is None, len(leak.script or "")))
    tests = dict.fromkeys([*best.tests, *sorted(test for leak in group for test in leak.tests)])
    culprits = dict.fromkeys(name for leak in group for name in leak.culprits)
    return structs.replace(best, tests=tuple(tests), culprits=tuple(culprits))


def against(leaks: Iterable[Leak], baseline: Sequence[Leak]) -> tuple[Leak, ...]:
    """Marks the leaks that the baseline lacks as new, and puts them first."""
    known = {name for leak in baseline for name in leak.culprits}
    marked = (structs.replace(leak, new=leak.culprits[0] not in known) for leak in leaks)
    return tuple(sorted(marked, key=lambda leak: (not leak.new, -leak.bytes_per_run, leak.tests)))
