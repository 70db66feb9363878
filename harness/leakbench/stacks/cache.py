"""Where built stacks live, and how runs share them.

The locks use flock directly, because one is a shared lock and the other is passed to a child process. fcntl
is imported inside the functions, because Windows lacks it.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timezone
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

from leakbench.wording import Progress

# Written last. A folder without it is half built, and the next build replaces it.
COMPLETE = "leakbench.json"

_held: dict[Path, int] = {}


def cache_dir() -> Path:
    chosen = os.environ.get("LEAKBENCH_CACHE")
    return Path(chosen).expanduser().resolve() if chosen else user_cache_path("leakbench").resolve()


def store() -> Path:
    """Returns the only folder of stacks that leakbench may clear. LEAKBENCH_CACHE may hold other things."""
    return cache_dir() / "leakbench-store-1"


def key_of(*parts: object) -> str:
    # Prefixes hold absolute paths, so nothing in a cache that was moved may be found again.
    content = msgspec.json.encode([str(store()), *parts], enc_hook=str)
    return hashlib.sha256(content).hexdigest()[:12]


def hold_store() -> None:
    """Stops other runs from removing anything until this one ends: a stack is used long after its build."""
    import fcntl

    root = store()
    root.mkdir(parents=True, exist_ok=True)
    if root not in _held:
        _held[root] = os.open(root, os.O_RDONLY)
        fcntl.flock(_held[root], fcntl.LOCK_SH)


@contextmanager
def alone() -> Iterator[None]:
    """Raises BlockingIOError while another run holds the store."""
    import fcntl

    hold_store()
    try:
        fcntl.flock(_held[store()], fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        fcntl.flock(_held[store()], fcntl.LOCK_SH)  # even a refusal drops the shared lock


@contextmanager
def locked(folder: Path, progress: Progress) -> Iterator[int]:
    """Locks a folder, and yields the lock's descriptor so that a child process can hold the lock too."""
    import fcntl

    path = store() / "locks" / folder.name
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress("waiting for another run that is building the same packages")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


DATED = "*-????-??-??"  # the names that end in a generation


def today() -> date:
    return datetime.now(timezone.utc).date()


def cutoff(frozen: date) -> datetime:
    """The end of that day in UTC, so that it is the same moment for every user."""
    return datetime.combine(frozen, time(23, 59, 59), timezone.utc)


def generation(frozen: date | None) -> str:
    """Returns a suffix for a cached name: today's date if newer packages may yet appear, or else nothing."""
    return "" if frozen is not None and frozen < today() else f"-{today()}"


def split_generation(name: str) -> tuple[str, str]:
    """Splits a name that ends in a date into the part before the date, and the date."""
    return name[:-11], name[-10:]
