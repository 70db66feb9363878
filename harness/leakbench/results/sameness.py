"""The one definition of "the same leak". No I/O.

Within one build, two leaks are the same if they have the same origin. Between builds names can change, and a
stripped library has few, so what each test showed before counts as well. `Earlier` weighs that.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from msgspec import Struct

# An edit that leaves a leak alone still moves its measured size a little, and so does another Python.
_SAME_SIZE_RATIO = 1.25
_MEASURING_NOISE_BYTES = 32


class Origin(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A container, or a place in the code, that a test's growth comes from. It has no line number."""

    name: str
    native: tuple[str, ...] = ()  # the library's native functions, innermost first
    function: str = ""  # the Python function that called them, with its file
    code: str = ""  # the text of that line
    bytes_per_run: float = 0
    handles_per_run: float = 0
    paths: int = 0  # of lost memory: how many different native call stacks have this name
    culprit: bool = True  # if not, it is small, or its memory goes with a culprit's
    proved: bool = True  # it is a container, a kind of handle, or memory that is lost
    regular: bool = False  # it is not proved, but every run adds the same number of bytes
    rare: bool = False  # it does not grow with every run

    @property
    def spellings(self) -> set[str]:
        """Its name, and those that earlier releases of leakbench gave it in stored sweeps and lists."""
        line = f"{self.function}: {self.code}".strip(": ")
        names = {line, " < ".join(self.native[:3]), " < ".join(filter(None, [*self.native, line]))}
        return {self.name} | (names - {""})


class Sighting(Struct, frozen=True, kw_only=True):
    """What one test showed."""

    test: str
    bytes_per_run: float  # as measured
    origins: tuple[Origin, ...]  # the main one first

    @property
    def has_only_names(self) -> bool:
        return all(origin == Origin(name=origin.name, proved=origin.proved) for origin in self.origins)


class Blamed(Protocol):
    """A test's outcome or a leak. A leak of references has no origins, nor has what an old release stored."""

    @property
    def culprits(self) -> tuple[str, ...]: ...

    @property
    def origins(self) -> tuple[Origin, ...]: ...


def named(culprits: Iterable[str]) -> tuple[Origin, ...]:
    return tuple(Origin(name=name, proved=place == 0) for place, name in enumerate(culprits))


def origins_of(blamed: Blamed) -> tuple[Origin, ...]:
    return blamed.origins or named(blamed.culprits)


def is_same_origin(first: Origin, second: Origin) -> bool:
    """One path through a library's native code is one origin, whichever Python line leads to it."""
    return first.name == second.name or (bool(first.native) and first.native == second.native)


def is_among(origin: Origin, others: Iterable[Origin]) -> bool:
    return any(is_same_origin(origin, other) for other in others)


def is_same_leak(origins: Sequence[Origin], others: Sequence[Origin]) -> bool:
    """Whether the main origin of the first is a culprit of the second, which may show more leaks."""
    return bool(origins) and is_among(origins[0], _culprits(others))


def shows_nothing_else(origins: Sequence[Origin], others: Sequence[Origin]) -> bool:
    """Whether every culprit of the first is one of the second."""
    return all(is_among(origin, _culprits(others)) for origin in _culprits(origins))


def is_same_call(
    call: str | None, origins: Sequence[Origin], other_call: str | None, others: Sequence[Origin]
) -> bool:
    """Two leaks are also one if their scripts shrink to the same call, and they share any culprit."""
    shared = any(is_among(origin, _culprits(others)) for origin in _culprits(origins))
    return call is not None and call == other_call and shared


class Comparison(Struct, frozen=True):
    new: tuple[Origin, ...]
    known: tuple[Origin, ...] = ()  # an origin is in both if it now has a second leak under the same name
    earlier_test: str | None = None  # the test that showed the known ones


class Earlier:
    """What a baseline, or the nights before, have shown.

    `is_vacated` says whether a test that leaked is now clean or missing, as it is after a renaming.
    """

    def __init__(
        self,
        sightings: Iterable[Sighting],
        was_clean: Callable[[str], bool],
        is_vacated: Callable[[str], bool],
    ) -> None:
        self._by_test = {sighting.test: sighting for sighting in sightings}
        self._was_clean, self._is_vacated = was_clean, is_vacated
        self._under_new_names: list[Sighting] = []

    def has_seen(self, test: str) -> bool:
        return test in self._by_test

    def compare(self, now: Sighting) -> Comparison:
        """It remembers a known leak whose name has changed, so ask first about the tests that it has seen."""
        if before := self._by_test.get(now.test):
            comparison = _with_itself(now, before)
            if comparison.known and not comparison.new:
                self._under_new_names.append(now)
            return comparison
        # A rare leak may have slipped through when the test was called clean.
        was_clean = self._was_clean(now.test) and not now.origins[0].rare
        for before in self._by_test.values():
            # The ids of a test's parameters are often numbers, which shift when one is added.
            could_be_it = not was_clean or _function(before.test) == _function(now.test)
            if could_be_it and self._is_vacated(before.test) and _is_renamed(now, before):
                return _with_itself(now, before)
        if was_clean:
            return Comparison(new=_leading(now.origins))
        return self._with_other_tests(now)

    def _with_other_tests(self, now: Sighting) -> Comparison:
        """Another test has other data, so its sizes and its lesser origins say nothing."""
        sightings = [*self._by_test.values(), *self._under_new_names]
        new, earlier_test = [], None
        for origin in _leading(now.origins):
            showing = next((before for before in sightings if _shows(before, origin, now)), None)
            if showing is None:
                new.append(origin)
            elif earlier_test is None:
                earlier_test = showing.test
        known = tuple(origin for origin in now.origins if origin not in new) if earlier_test else ()
        return Comparison(tuple(new), known, earlier_test)


def _function(test: str) -> str:
    return test.partition("[")[0]


def _culprits(origins: Iterable[Origin]) -> list[Origin]:
    return [origin for origin in origins if origin.culprit]


def _leading(origins: Sequence[Origin]) -> tuple[Origin, ...]:
    """Those that are each a leak. Without a proof, all the growth is taken for one."""
    return tuple(origin for origin in origins if origin.proved) or tuple(origins[:1])


def _shows(before: Sighting, origin: Origin, now: Sighting) -> bool:
    if not before.has_only_names:
        # A string that is lost by itself is not the leak in which a lost dict takes such a string along.
        return is_among(origin, _culprits(before.origins) if origin.proved else before.origins)
    # The old rule named the largest allocations of a leak, and left out the small ones.
    names = {old.name for old in before.origins}
    parts = [other for other in now.origins if not other.proved]
    return any(names & candidate.spellings for candidate in (origin, now.origins[0], *parts))


def _is_renamed(now: Sighting, before: Sighting) -> bool:
    if before.has_only_names:
        return _is_same_size(now.bytes_per_run, before.bytes_per_run)
    main = _leading(before.origins)[0]
    return any(_has_moved(origin, main) for origin in now.origins)


def _with_itself(now: Sighting, before: Sighting) -> Comparison:
    """The same test, or one that took its place. A leak that only another test showed is new in this one."""
    if before.has_only_names:
        return _with_names(now, before)
    vanished = [origin for origin in before.origins if not is_among(origin, now.origins)]
    unmatched = []
    for origin in now.origins:
        if is_among(origin, before.origins):
            continue
        if former := next((former for former in vanished if _has_moved(origin, former)), None):
            vanished.remove(former)
        else:
            unmatched.append(origin)
    if len(unmatched) == len(now.origins):
        return Comparison(new=_leading(now.origins))
    # Growth without a proof can shift from one line to another, so it is new only if it adds to the total.
    added_bytes = _regular_bytes(now) - _regular_bytes(before)
    new = [
        origin
        for origin in unmatched
        if origin.proved or (origin.regular and added_bytes >= origin.bytes_per_run / 2)
    ]
    known = tuple(origin for origin in now.origins if origin not in new)
    new += [origin for origin in known if _has_another_path(origin, before)]
    return Comparison(tuple(new), known, before.test)


def _with_names(now: Sighting, before: Sighting) -> Comparison:
    """An old release may have named the wrong line, so a leak that has not grown is known under any name."""
    most_bytes = _SAME_SIZE_RATIO * before.bytes_per_run + _MEASURING_NOISE_BYTES
    if before.bytes_per_run > 0 and 0 < now.bytes_per_run <= most_bytes:
        return Comparison((), now.origins, before.test)
    names = {origin.name for origin in before.origins}
    new = tuple(origin for origin in _culprits(now.origins) if not names & origin.spellings)
    if len(new) == len(_culprits(now.origins)):
        return Comparison(new)
    return Comparison(new, tuple(origin for origin in now.origins if origin not in new), before.test)


def _has_moved(origin: Origin, former: Origin) -> bool:
    """It leaks as much as before, and an edit or a rebuild has changed only a part of its name."""
    if not _is_same_size(_size(origin), _size(former)):
        return False
    if origin.native and former.native:
        # A compiler that inlines a function takes its name away. Another name in its place is other code.
        return set(origin.native) <= set(former.native) or set(former.native) <= set(origin.native)
    return origin.name == former.name or origin.function == former.function or origin.code == former.code


def _has_another_path(origin: Origin, before: Sighting) -> bool:
    """A test that calls a leak more often adds bytes but no path, and a compiler adds paths but no bytes."""
    return any(
        origin.paths > former.paths > 0 and origin.bytes_per_run > former.bytes_per_run
        for former in before.origins
        if former.name == origin.name
    )


def _regular_bytes(sighting: Sighting) -> float:
    return sum(origin.bytes_per_run for origin in sighting.origins if origin.regular)


def _size(origin: Origin) -> float:
    return origin.handles_per_run or origin.bytes_per_run


def _is_same_size(first: float, second: float) -> bool:
    return min(first, second) > 0 and max(first, second) <= _SAME_SIZE_RATIO * min(first, second)
