"""When the pytest plugin checks each test.

A fixture may own a port, a lock or a database, so the repeats never set up one that pytest has alive.
The tests that share a fixture are therefore all checked before pytest runs the first of them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pytest

# The fixtures of these modules own nothing outside their process, so two copies can be alive at once.
_HARMLESS_MODULES = {
    "_pytest.doctest",
    "_pytest.fixtures",
    "_pytest.junitxml",
    "_pytest.legacypath",
    "_pytest.tmpdir",
    "anyio.pytest_plugin",
    "pytest_asyncio.plugin",
    "syrupy",
    "xdist.plugin",
}


def shared_fixtures(item: pytest.Item) -> list[Any]:
    """The definitions of those of its fixtures that outlast one test."""
    by_name = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return [
        definition
        for definitions in by_name.values()
        for definition in definitions
        if definition.scope != "function" and definition.func.__module__ not in _HARMLESS_MODULES
    ]


class CheckOrder:
    def __init__(self, wanted: Sequence[pytest.Item]) -> None:
        self._unchecked = {item: position for position, item in enumerate(wanted)}
        self._users: dict[tuple[str, object], list[pytest.Item]] = defaultdict(list)
        for item in wanted:
            for fixture in shared_fixtures(item):
                self._users[_batch_of(item), fixture].append(item)

    def take_due(self, item: pytest.Item) -> list[pytest.Item]:
        """The tests to check before pytest runs this one. Each is given out once."""
        due = self._due(item)
        for test in due:
            del self._unchecked[test]
        for fixture in shared_fixtures(item):
            self._users.pop((_batch_of(item), fixture), None)
        return due

    def needs_tear_down(self, next_item: pytest.Item) -> bool:
        """Whether a check that is due uses a fixture that is alive. That happens between xdist's batches."""
        fixtures = {fixture for test in self._due(next_item) for fixture in shared_fixtures(test)}
        return any(fixture.cached_result is not None for fixture in fixtures)

    def _due(self, item: pytest.Item) -> list[pytest.Item]:
        related = {item}
        for fixture in shared_fixtures(item):
            related.update(self._users.get((_batch_of(item), fixture), ()))
        return sorted((test for test in related if test in self._unchecked), key=self._unchecked.__getitem__)


def _batch_of(item: pytest.Item) -> str:
    """The same for tests that are sure to run in one process. An xdist worker checks only its own tests."""
    if not hasattr(item.config, "workerinput"):
        return ""
    mode = getattr(item.config.known_args_namespace, "dist", None)  # a worker resets the option itself
    if mode == "each":
        return ""
    if mode == "loadfile":
        return item.nodeid.partition("::")[0]
    if mode == "loadscope":
        return item.nodeid.rpartition("::")[0]
    if mode == "loadgroup" and item.get_closest_marker("xdist_group"):
        return item.nodeid.rpartition("@")[2]  # xdist appends the group's name
    return item.nodeid
