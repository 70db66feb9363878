"""Runs a command in an empty directory under keeper.py, so that nothing of it outlives the run.

A command that is `sandboxed` can also change nothing outside its scratch folder. See sandbox/.
"""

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
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec import Struct

from leakbench.advice import COMMAND_LINE, Advice
from leakbench.errors import LeakbenchError, MachineError
from leakbench.measure import keeper
from leakbench.measure.limits import POLL_S, Watchdog, default_max_memory_bytes
from leakbench.measure.shared_memory import SharedMemory
from leakbench.measure.tree import Tree
from leakbench.model.terms import DEFAULT_TIMEOUT_S, Device
from leakbench.units import KIB

INSIDE = Path(__file__).parents[1] / "inside"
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
            entry if entry.startswith("$") else os.path.abspath(entry) for entry in entries
        )
    return merged


class Overstepped(LeakbenchError):
    """The sandbox refused something, so the command would not do the same outside it."""

    def __init__(self, refusal: str) -> None:
        super().__init__(f"It tried to {refusal}, which an altered copy may not do.")


class Contained:
    """A running command. Its output is drained as it comes, and only the end is kept."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        line: socket.socket,
        scratch: Path,
        cwd: Path,
        refusal_log: int | None,
    ) -> None:
        self._refusal_log = refusal_log  # only a sandboxed command has one
        self._refusals_read_to = 0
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

    def start(self, argv: Sequence[str], env: Mapping[str, str], supervisor: str = "") -> Tree:
        """`supervisor` is the abstract address at which leakbench listens to the command."""
        places = {
            "TMPDIR": self.scratch / "tmp",
            "PWD": self._cwd,
            "LEAKBENCH_SHM_LOG": self.scratch / "shm-log",
        }
        env = with_hooks(env) | {name: str(place) for name, place in places.items()}
        sandbox = None
        if self._refusal_log is not None:
            search_path = [str(Path(__file__).parents[2]), *map(os.path.abspath, sys.path)]
            sandbox = (search_path, supervisor, self._refusal_log)
        self._line.sendall(marshal.dumps((list(map(str, argv)), env, sandbox)))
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

    def take_refusal(self) -> str | None:
        """The first thing that the sandbox has refused since the last call. It completes "It tried to"."""
        if self._refusal_log is None:
            return None
        start, self._refusals_read_to = self._refusals_read_to, os.fstat(self._refusal_log).st_size
        news = os.pread(self._refusal_log, min(self._refusals_read_to - start, KIB), start)
        return news.decode(errors="replace").partition("\n")[0] or None

    def check_refusals(self) -> None:
        if refusal := self.take_refusal():
            raise Overstepped(refusal)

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
def contain(cwd: Path | None = None, sandboxed: bool = False) -> Iterator[Contained]:
    """Its `scratch` folder is removed however leakbench ends. Without `cwd`, it starts in an empty one."""
    ours, theirs = socket.socketpair()
    scratch = refusal_log = None
    cleanup = ExitStack()
    try:
        with theirs:
            # The name is short because workloads put sockets under TMPDIR, and their paths hold 107 bytes.
            scratch = Path(tempfile.mkdtemp(prefix="lb-"))
            (scratch / "work").mkdir()
            (scratch / "tmp").mkdir()
            (scratch / "shm-log").touch()
            inherited = [theirs.fileno()]
            if sandboxed:
                refusal_log, name = tempfile.mkstemp(dir=scratch)
                cleanup.callback(os.close, refusal_log)
                os.unlink(name)  # so that the command cannot change it
                inherited.append(refusal_log)
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, str(theirs.fileno()), str(scratch)],
                cwd=cwd or scratch / "work",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=inherited,
                start_new_session=True,
            )
    except OSError as error:
        ours.close()
        cleanup.close()
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        raise MachineError(f"Cannot start the workload: {error}. Free some space, or set TMPDIR.") from error
    contained = Contained(process, ours, scratch, cwd or scratch / "work", refusal_log)
    with cleanup:
        cleanup.callback(contained.stop)
        yield contained


class Completed(Struct, frozen=True):
    returncode: int
    output: str  # the end of standard output and standard error together


def run_contained(
    argv: Sequence[str],
    env: Mapping[str, str],
    timeout_s: float,
    max_memory_bytes: int | None = None,
    sandboxed: bool = False,
    advice: Advice = COMMAND_LINE,
) -> Completed:
    """Raises LeakbenchError if the command has to be stopped, or if the sandbox refuses it anything."""
    deadline = time.monotonic() + timeout_s
    with contain(sandboxed=sandboxed) as contained:
        limit_bytes = max_memory_bytes or default_max_memory_bytes()
        watchdog = Watchdog(contained.start(argv, env), contained.shared_memory, limit_bytes, advice)
        while (returncode := contained.returncode(POLL_S)) is None:
            if time.monotonic() > deadline:
                raise LeakbenchError(f"The command did not finish in {timeout_s:g} s. {advice.more_patience}")
            watchdog.poll()
            contained.check_refusals()
        output = contained.stop()
        contained.check_refusals()
        return Completed(returncode, output)


def why_no_sandbox() -> str | None:
    """Tries the sandbox. If this machine cannot enforce it, returns the cause and the remedy."""
    argv = [sys.executable, "-I", "-S", "-c", "open('trial', 'w')"]
    try:
        completed = run_contained(argv, os.environ, DEFAULT_TIMEOUT_S, sandboxed=True)
    except Overstepped:
        return (
            "leakbench may not read the memory of a process that it started. "
            "Set kernel.yama.ptrace_scope to 0 or 1."
        )
    if completed.returncode == 0:
        return None
    return completed.output.strip().rpartition("\n")[2] or f"Python exited with {completed.returncode} in it."
