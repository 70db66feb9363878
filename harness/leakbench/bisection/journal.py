"""The measurements of a bisection that has not ended, from which the same command goes on."""

import shutil
from collections import Counter
from pathlib import Path

from filelock import FileLock, Timeout

from leakbench.errors import UsageError
from leakbench.results import Result, read_results, write_results
from leakbench.stacks.cache import key_of, store


class Journal:
    """A commit's first and second measurements are kept apart, so that neither stands in for the other."""

    def __init__(self, *all_that_decides_a_result: object) -> None:
        name = f"bisection-{key_of(*all_that_decides_a_result)}"
        self._folder = store() / "bisections" / name
        self._lock = FileLock(store() / "locks" / name, timeout=0)
        self._times_asked: Counter[str] = Counter()

    def __enter__(self) -> "Journal":
        try:
            self._lock.acquire()
        except Timeout:
            raise UsageError("The same bisection is running already. Wait for it, or stop it.") from None
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure is None:  # whoever repeats a finished bisection wants new measurements
            shutil.rmtree(self._folder, ignore_errors=True)
        self._lock.release()

    def recall(self, commit: str) -> Result | None:
        """The commit's next measurement, if it was taken before the interruption."""
        self._times_asked[commit] += 1
        try:
            return next(iter(read_results(self._file(commit))), None)
        except UsageError:  # it is missing or damaged, and is measured again
            return None

    def record(self, commit: str, result: Result) -> None:
        """Stores the measurement that `recall` has just lacked."""
        write_results(self._file(commit), [result])

    def _file(self, commit: str) -> Path:
        return self._folder / f"{commit}-{self._times_asked[commit]}.json"
