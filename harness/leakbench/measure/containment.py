"""Runs a command in an empty directory under keeper.py, so that nothing of it outlives the run."""

import marshal
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from leakbench.errors import LeakbenchError, MachineError
from leakbench.measure import keeper
from leakbench.measure.limits import POLL_S, Watchdog, default_max_memory_bytes
from leakbench.measure.shared_memory import SharedMemory
from leakbench.measure.tree import Tree
from leakbench.terms import Device
from leakbench.units import KIB

INSIDE = Path(__file__).parent / "inside"
OUTPUT_TAIL_BYTES = 64 * KIB
_SEARCH_PATHS = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PATH", "LD_LIBRARY_PATH")


def with_hooks(env: Mapping[str, str]) -> dict[str, str]:
    """Every Python process that starts with this environment runs inside/sitecustomize.py."""
    return {**env, "PYTHONPATH": os.pathsep.join(filter(None, [str(INSIDE), env.get("PYTHONPATH")]))}


def workload_environment(env: Mapping[str, str], device: Device) -> dict[str, str]:
    """The caller's environment with the stack's and the case's on top."""
    # Libraries pin their host buffers whenever they see a GPU, and asking for one must not poison a fork.
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device is Device.CPU else {}
    merged = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1", **os.environ, **env, **hidden}
    # The workload starts in another folder, where a relative path would mean something else.
    for name in filter(merged.get, _SEARCH_PATHS):
        entries = merged[name].split(os.pathsep)
        merged[name] = os.pathsep.join(
            one if one.startswith("$") else os.path.abspath(one) for one in entries
        )
    return merged


class Contained:
    """A running command. Its output is drained as it comes, and only the end is kept."""

    def __init__(
        self, process: subprocess.Popen[bytes], line: socket.socket, scratch: Path, cwd: Path
    ) -> None:
        self._process = process
        self._cwd = cwd
        self._line = line
        self._tree: Tree | None = None
        self._told = b""
        self._tail = b""
        self._drain = threading.Thread(target=self._keep_tail, daemon=True)
        self._drain.start()
        self.scratch = scratch
        self.shared_memory = SharedMemory(scratch / "shm-log")

    def start(self, argv: Sequence[str], env: Mapping[str, str]) -> Tree:
        places = {
            "TMPDIR": self.scratch / "tmp",
            "PWD": self._cwd,
            "LEAKBENCH_SHM_LOG": self.scratch / "shm-log",
        }
        env = with_hooks(env) | {name: str(place) for name, place in places.items()}
        self._line.sendall(marshal.dumps((list(map(str, argv)), env)))
        while b"\n" not in self._told:
            self._listen(None)
        self._tree = Tree(self._process.pid, self.main)
        return self._tree

    @property
    def main(self) -> int:
        return int(self._told.split()[0])

    def returncode(self, wait_s: float = 0) -> int | None:
        if self._told.count(b"\n") < 2:
            self._listen(wait_s)
        return int(self._told.split()[1]) if self._told.count(b"\n") == 2 else None

    def stop(self) -> str:
        """Ends the tree, and returns the end of its output."""
        tree, self._tree = self._tree, None
        try:
            if tree:
                self.shared_memory.read(tree.pids(), tree.main)  # logs what the keeper is to remove
        finally:
            self._line.close()
        self._process.wait()
        self._drain.join(timeout=1)
        return self._tail.decode(errors="replace")

    def _listen(self, wait_s: float | None) -> None:
        if select.select([self._line], [], [], wait_s)[0]:
            news = self._line.recv(64)
            if not news:
                raise MachineError(
                    "The helper process that supervises the workload was killed. Run it again."
                )
            self._told += news

    def _keep_tail(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            while chunk := os.read(output.fileno(), OUTPUT_TAIL_BYTES):
                self._tail = (self._tail + chunk)[-OUTPUT_TAIL_BYTES:]


@contextmanager
def contain(cwd: Path | None = None) -> Iterator[Contained]:
    """Its `scratch` folder is removed however leakbench ends. Without `cwd`, it starts in an empty one."""
    ours, theirs = socket.socketpair()
    scratch = None
    try:
        with theirs:
            # The name is short because workloads put sockets under TMPDIR, and their paths hold 107 bytes.
            scratch = Path(tempfile.mkdtemp(prefix="lb-"))
            (scratch / "work").mkdir()
            (scratch / "tmp").mkdir()
            (scratch / "shm-log").touch()
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, str(theirs.fileno()), str(scratch)],
                cwd=cwd or scratch / "work",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
    except OSError as error:
        ours.close()
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        raise MachineError(f"Cannot start the workload: {error}. Free some space, or set TMPDIR.") from error
    contained = Contained(process, ours, scratch, cwd or scratch / "work")
    try:
        yield contained
    finally:
        contained.stop()


class Completed(Struct, frozen=True):
    returncode: int
    output: str  # the end of standard output and standard error together


def run_contained(
    argv: Sequence[str], env: Mapping[str, str], timeout_s: float, max_memory_bytes: int | None = None
) -> Completed:
    """Raises LeakbenchError if the command has to be stopped."""
    deadline = time.monotonic() + timeout_s
    with contain() as contained:
        limit_bytes = max_memory_bytes or default_max_memory_bytes()
        watchdog = Watchdog(contained.start(argv, env), contained.shared_memory, limit_bytes)
        while (returncode := contained.returncode(POLL_S)) is None:
            if time.monotonic() > deadline:
                raise LeakbenchError(f"The command did not finish in {timeout_s:g} s. Raise --timeout.")
            watchdog.poll()
        return Completed(returncode, contained.stop())
