"""What the checks owe to the other plugins of the pytest run that they are part of.

leakbench_agent/suites/plugins.py has the other half: what becomes of those plugins in the repeats.
"""

import marshal
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

# With one of these, coverage.py starts in every new Python process, before any code of leakbench's.
_STARTS_COVERAGE = ("COV_CORE_SOURCE", "COVERAGE_PROCESS_START", "COVERAGE_PROCESS_CONFIG")


@contextmanager
def no_coverage_in_new_processes() -> Iterator[None]:
    hidden = {name: os.environ.pop(name) for name in _STARTS_COVERAGE if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


@contextmanager
def session_timeout_paused(config: pytest.Config) -> Iterator[None]:
    """For pytest-timeout's limit on the whole session. Its limit on a test starts only after the check."""
    started = time.monotonic()
    yield
    key = getattr(sys.modules.get("pytest_timeout"), "SESSION_EXPIRE_KEY", None)
    if key is not None and config.stash.get(key, 0):
        config.stash[key] += time.monotonic() - started


@contextmanager
def worker_environment(config: pytest.Config) -> Iterator[dict[str, str]]:
    """The variables with which the repeats take this xdist worker's id, and what its controller sent it."""
    if not hasattr(config, "workerinput"):
        yield {}
        return
    plain_values = {}
    for name, value in config.workerinput.items():
        with suppress(ValueError):  # a channel to the controller, which no other process can use
            marshal.dumps(value)
            plain_values[name] = value
    with TemporaryDirectory(prefix="lb-") as folder:
        file = Path(folder, "workerinput")
        file.write_bytes(marshal.dumps(plain_values))
        yield {"LEAKBENCH_WORKERINPUT": str(file)}
