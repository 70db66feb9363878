"""Reads a workload's source to see whether a container must go on growing.

Counts cannot tell a leak from a large cache that is still filling, which is why a run takes its whole budget.
The source can: it may add an entry in every step, and have no way to take one out. Whatever this package does
not recognise counts as "not shown", and costs only time.
"""

from contextlib import suppress
from functools import cached_property

from leakbench.catalog import Target
from leakbench.catalog.digest import files_used
from leakbench.endless.containers import endless_addition
from leakbench.endless.source import Source, read_source
from leakbench.model.series import Container


class Additions:
    """Of one workload. Its source is read when the first container is asked about."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._lines: dict[tuple[object, ...], str] = {}

    def line_for(self, container: Container) -> str:
        """Such as "train.py:12". It is empty unless the container must go on growing."""
        key = container.process, container.function, container.path, container.type, container.limit
        if key not in self._lines:
            self._lines[key] = ""
            with suppress(RecursionError):  # its names lead round in a circle
                self._lines[key] = endless_addition(container, self._source) if self._source else ""
        return self._lines[key]

    def is_endless(self, container: Container) -> bool:
        return bool(self.line_for(container))

    @cached_property
    def _source(self) -> Source | None:
        target = self._target
        if target.pytest_arguments is not None:  # fixtures and plugins take part in a test's steps
            return None
        modules = [file for file in files_used(target.file) if file.suffix == ".py"]
        return read_source(target.file, target.function, modules)
