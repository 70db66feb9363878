"""What stacks cost, from an empty cache, and the time of a bisection on them: `python -m speed.stacks`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from leakbench.catalog import load_case
from leakbench.stacks import cache_usage, ensure_stack
from leakbench.units import format_bytes

BISECT = ["bisect", "lmdb_workers", "--package", "lmdb", "--from", "1.4.1", "--to", "3.0.0"]


def show(what: str, work: Callable[[], object]) -> None:
    size_bytes, started = cache_usage().size_bytes, time.monotonic()
    work()
    seconds = time.monotonic() - started
    print(f"| {what} | {seconds:.2f} s | {format_bytes(cache_usage().size_bytes - size_bytes)} |", flush=True)


def build(release: str) -> None:
    spec = load_case("lmdb_workers").target("reported", release).stack
    assert spec is not None
    ensure_stack(spec)


def bisect() -> None:
    subprocess.run([sys.executable, "-m", "leakbench", *BISECT], stdout=sys.stderr, check=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LEAKBENCH_CACHE"] = cache
        print("| Step | Time | Disk |\n|---|---|---|")
        show("lmdb 1.6.2, with Python and CPU torch", lambda: build("1.6.2"))
        show("lmdb 1.7.1, on that base", lambda: build("1.7.1"))
        show("lmdb 1.7.1 again", lambda: build("1.7.1"))
        show(f"`leakbench {' '.join(BISECT)}`", bisect)


if __name__ == "__main__":
    main()
