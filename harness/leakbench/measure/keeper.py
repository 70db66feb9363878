"""The parent of a contained command. It runs as a script, on the standard library alone.

It adopts every orphan, so a child that calls setsid stays in its tree. When its line to leakbench closes,
by design or because leakbench was killed, it ends the tree and removes what the tree left behind.

For a sandboxed command it also loads the sandbox, from leakbench's own search path, and is its referee.
"""

import ctypes
import marshal
import os
import select
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress

TYPE_CHECKING = False  # importing typing would add to every run
if TYPE_CHECKING:
    from leakbench.measure.sandbox.referee import Referee

SHM = "/dev/shm"
_PR_SET_CHILD_SUBREAPER = 36
_IPC_RMID = 0
_libc = ctypes.CDLL(None)


def adopt_orphans() -> None:
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def system_v_segments() -> dict[int, tuple[int, int]]:
    """Each segment's creator and size, by its identifier."""
    try:
        with open("/proc/sysvipc/shm") as table:
            rows = [line.split() for line in table][1:]
    except OSError:
        return {}
    return {int(row[1]): (int(row[4]), int(row[3])) for row in rows}


def _children() -> Iterator[int]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(pid)


def _end_tree(pids: set[int]) -> None:
    """Kills only its own children, whose ids cannot be reused before it waits. Their orphans come next."""
    while children := list(_children()):
        for pid in children:
            with suppress(PermissionError):
                os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)
        pids.update(children)


def _remove(path: str) -> None:
    import shutil

    if os.path.isdir(path) and not os.path.islink(path):
        for folder, subfolders, _ in os.walk(path):  # a workload may leave folders read-only
            for name in (os.path.join(folder, name) for name in subfolders):
                if not os.path.islink(name):
                    with suppress(OSError):
                        os.chmod(name, 0o700)
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            os.unlink(path)


def add_created(records: bytes, created: dict[str, int]) -> None:
    """Reads the agents' log of /dev/shm. A record is a pid, a path, and any path that it had before."""
    for record in records.split(b"\0")[:-1]:
        pid, _, paths = os.fsdecode(record).partition("\1")
        path, _, source = paths.rpartition("\1")
        if not source or source in created:
            created[path] = int(pid)


def is_private_folder(path: str) -> bool:
    """As mkdtemp makes them. Anyone may have put files in a folder such as /dev/shm/cache."""
    with suppress(OSError):
        return os.lstat(path).st_mode == 0o40700
    return False


def _remove_shared_memory(log_file: str, pids: set[int], older_segments: set[int]) -> None:
    created: dict[str, int] = {}
    with suppress(OSError), open(log_file, "rb") as log:
        add_created(log.read(), created)
    for path in sorted(created, reverse=True):  # a folder comes after its files
        if os.path.realpath(os.path.dirname(path) + "/x").startswith(os.path.realpath(SHM) + "/"):
            if os.path.isdir(path) and not os.path.islink(path) and not is_private_folder(path):
                with suppress(OSError):
                    os.rmdir(path)
            else:
                _remove(path)
    for identifier, (creator, _) in system_v_segments().items():
        if creator in pids and identifier not in older_segments:
            _libc.shmctl(identifier, _IPC_RMID, None)


def _spawn(argv: list[str], env: dict[str, str], referee: "Referee | None") -> int | None:
    """If the command cannot be started, it prints why."""

    def spawn() -> int:
        return os.posix_spawnp(argv[0], argv, env, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))

    try:
        return referee.start(spawn) if referee else spawn()
    except OSError as error:
        print(f"Cannot run {argv[0]}: {error.strerror}", flush=True)
    except RuntimeError as error:  # the kernel cannot enforce the sandbox
        print(error, flush=True)
    return None


def _load_referee(scratch: str, search_path: list[str], supervisor: str, log: int) -> "Referee":
    sys.path += search_path
    from leakbench.measure.sandbox.referee import Referee

    os.set_inheritable(log, False)
    return Referee(scratch, supervisor, log)


def _keep(line: socket.socket, command: int, referee: "Referee | None") -> None:
    wake_up, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == command:
                    line.sendall(b"%d\n" % os.waitstatus_to_exitcode(ended[1]))
        if referee:
            referee.serve_until_readable([line.fileno(), wake_up])
        if line.fileno() in select.select([line.fileno(), wake_up], [], [])[0]:
            return
        os.read(wake_up, 4096)


def main(descriptor: int, scratch: str) -> None:
    line = socket.socket(fileno=descriptor)
    line.set_inheritable(False)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # it leaves when the line closes, and not before
    adopt_orphans()
    older_segments = set(system_v_segments())
    pids: set[int] = set()
    referee = None
    try:
        with suppress(ConnectionError, EOFError):
            argv, env, sandbox = marshal.load(line.makefile("rb"))
            if sandbox:
                referee = _load_referee(scratch, *sandbox)
            command = _spawn(argv, env, referee)
            if command is None:
                line.sendall(b"0\n127\n")
                return
            pids.add(command)
            line.sendall(b"%d\n" % command)
            _keep(line, command, referee)
    finally:
        _end_tree(pids)
        if referee:  # the run could write anything to its log, so only what the referee saw it make goes
            for path in referee.files.made_in_shm:
                _remove(path)
        else:
            _remove_shared_memory(os.path.join(scratch, "shm-log"), pids, older_segments)
        _remove(scratch)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
