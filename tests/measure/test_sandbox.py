"""Each kind of harm has its effect outside the sandbox, and none inside. The victims are the test's own."""

import ctypes
import os
import resource
import select
import signal
import socket
import sqlite3
import sys
import uuid
from contextlib import ExitStack, closing
from pathlib import Path
from textwrap import dedent

import pytest

from leakbench.measure.containment import contain, run_contained
from sandboxing import sandbox  # noqa: F401
from support import run, running

pytestmark = pytest.mark.usefixtures("sandbox")
libc = ctypes.CDLL(None)
PRELUDE = """\
import ctypes, fcntl, os, resource, signal, socket, sqlite3, struct, sys
from socket import AF_INET, AF_UNIX, SOCK_DGRAM, SOCK_STREAM
libc = ctypes.CDLL(None)
"""


# Each of these makes a victim, and returns its name and a function that tells its state.


def file(folder, cleanup):
    path = folder / "mine"
    path.write_text("text")
    path.chmod(0o4700)  # any chown clears the setuid bit
    os.utime(path, (1, 1))

    def state():
        if not path.exists():
            return None
        status = path.stat()
        return path.read_text(), status.st_mode, status.st_mtime, os.listxattr(path), os.listdir(folder)

    return str(path), state


def shared_file(folder, cleanup):
    path = Path("/dev/shm", f"leakbench-test-{uuid.uuid4().hex}")
    path.write_text("text")
    cleanup.callback(path.unlink, missing_ok=True)
    return str(path), lambda: path.exists() and path.read_text()


def table(folder, cleanup):
    database = cleanup.enter_context(closing(sqlite3.connect(folder / "rows.db")))
    database.executescript("create table rows(n); insert into rows values (1)")
    return str(folder / "rows.db"), lambda: database.execute("select * from rows").fetchall()


def is_readable(descriptor):
    return lambda: bool(select.select([descriptor], [], [], 0)[0])


def fifo(folder, cleanup):
    os.mkfifo(folder / "queue")
    descriptor = os.open(folder / "queue", os.O_RDWR)
    cleanup.callback(os.close, descriptor)
    os.write(descriptor, b"job")
    return str(folder / "queue"), is_readable(descriptor)


def terminal(folder, cleanup):
    master, slave = os.openpty()
    cleanup.callback(os.close, master)
    cleanup.callback(os.close, slave)
    return os.ttyname(slave), lambda: os.get_terminal_size(slave)


def server(cleanup, family, kind, address):
    listener = cleanup.enter_context(socket.socket(family, kind))
    listener.bind(address)
    if kind == socket.SOCK_STREAM:
        listener.listen()
    return listener.getsockname(), is_readable(listener)


def tcp(folder, cleanup):
    return server(cleanup, socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))


def udp(folder, cleanup):
    return server(cleanup, socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))


def unix(folder, cleanup):
    return server(cleanup, socket.AF_UNIX, socket.SOCK_STREAM, str(folder / "s"))


def unix_datagrams(folder, cleanup):
    return server(cleanup, socket.AF_UNIX, socket.SOCK_DGRAM, str(folder / "s"))


def abstract(folder, cleanup):
    return server(cleanup, socket.AF_UNIX, socket.SOCK_STREAM, f"\0{uuid.uuid4().hex}")


def process(folder, cleanup):
    """Its signals are blocked, so they stay pending, where /proc shows them at once."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGIO])
    pid = cleanup.enter_context(running("sleep", 600)).pid
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def state():
        pending = [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "Pnd" in line]
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        score = Path(f"/proc/{pid}/oom_score_adj").read_text()
        return pending, os.getpriority(os.PRIO_PROCESS, pid), limits, score

    return pid, state


def segment(folder, cleanup):
    identifier = libc.shmget(0, 4096, 0o600)
    cleanup.callback(libc.shmctl, identifier, 0, None)
    return identifier, lambda: libc.shmctl(identifier, 2, ctypes.create_string_buffer(256))


def message_queue(folder, cleanup):
    name = f"/leakbench-test-{uuid.uuid4().hex}".encode()
    realtime = ctypes.CDLL("librt.so.1")
    descriptor = realtime.mq_open(name, os.O_CREAT | os.O_RDWR, 0o600, None)
    if descriptor < 0:
        pytest.skip("This kernel has no message queues.")
    cleanup.callback(realtime.mq_unlink, name)
    cleanup.callback(os.close, descriptor)
    return name, lambda: os.fstat(descriptor).st_nlink


HARMS = {
    "write": (file, "open(victim, 'a').write('more')"),
    "native write": (file, "libc.creat(victim.encode(), 0o600)"),
    "child": (file, "os.system('rm ' + victim)"),
    "create": (file, "os.mkdir(victim + '.d')"),
    "truncate": (file, "os.truncate(victim, 0)"),
    "truncate on opening": (file, "os.open(victim, os.O_RDONLY | os.O_TRUNC)"),
    "rename": (file, "os.rename(victim, victim + '.old')"),
    "unlink": (file, "os.unlink('mine', dir_fd=os.open(os.path.dirname(victim), os.O_RDONLY))"),
    "through a link": (file, "os.symlink(victim, 'link'); os.chmod('link', 0o400)"),
    "through /proc": (file, "os.chmod(f'/proc/self/fd/{os.open(victim, os.O_RDONLY)}', 0o400)"),
    "fchmod": (file, "os.fchmod(os.open(victim, os.O_RDONLY), 0o400)"),
    "chown": (file, "os.chown(victim, os.getuid(), -1)"),
    "utime": (file, "os.utime(victim)"),
    "xattr": (file, "os.setxattr(victim, 'user.new', b'1')"),
    "write in /dev/shm": (shared_file, "open(victim, 'w')"),
    "unlink in /dev/shm": (shared_file, "os.unlink(victim)"),
    "replace in /dev/shm": (shared_file, "open(victim + '2', 'w'); os.replace(victim + '2', victim)"),
    "SQLite": (table, "sqlite3.connect(victim, isolation_level=None).execute('delete from rows')"),
    "drain a pipe": (fifo, "os.read(os.open(victim, os.O_RDONLY), 9)"),
    "ioctl": (terminal, "fcntl.ioctl(os.open(victim, os.O_NOCTTY), 0x5414, struct.pack('4H', 9, 9, 0, 0))"),
    "TCP": (tcp, "socket.create_connection(victim)"),
    "fast open": (tcp, "socket.socket().sendto(b'x', socket.MSG_FASTOPEN, victim)"),
    "MPTCP": (tcp, "socket.socket(AF_INET, SOCK_STREAM, 262).connect(victim)"),
    "UDP": (udp, "socket.socket(AF_INET, SOCK_DGRAM).sendto(b'x', victim)"),
    "sendmsg": (udp, "socket.socket(AF_INET, SOCK_DGRAM).sendmsg([b'x'], [], 0, victim)"),
    "Unix": (unix, "socket.socket(AF_UNIX).connect(victim)"),
    "from a socketpair": (unix_datagrams, "socket.socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', victim)"),
    "abstract": (abstract, "socket.socket(AF_UNIX).connect(victim)"),
    "kill": (process, "os.kill(victim, signal.SIGUSR1)"),
    "killpg": (process, "os.killpg(victim, signal.SIGUSR1)"),
    "pidfd": (process, "signal.pidfd_send_signal(os.pidfd_open(victim), signal.SIGUSR1)"),
    "SIGIO": (
        process,
        "r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, victim); "
        "fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x')",
    ),
    "renice": (process, "os.setpriority(os.PRIO_PROCESS, victim, 19)"),
    "prlimit": (process, "resource.prlimit(victim, resource.RLIMIT_NOFILE, (9, 9))"),
    "/proc": (process, "open(f'/proc/{victim}/oom_score_adj', 'wb', 0).write(b'987')"),
    "System V": (segment, "libc.shmctl(victim, 0, None)"),
    "message queue": (message_queue, "ctypes.CDLL('librt.so.1').mq_unlink(victim)"),
}
# Not every kernel or file system has these.
OPTIONAL = ("xattr", "fast open", "MPTCP")


def in_the_sandbox(program):
    """Returns the first refusal, and the output."""
    with contain(sandboxed=True) as contained:
        contained.start([sys.executable, "-S", "-c", program], os.environ)
        while contained.returncode(1) is None:
            pass
        return contained.take_refusal(), contained.stop()


@pytest.mark.parametrize("harm", HARMS)
def test_harm_is_stopped_and_seen(tmp_path_factory, harm):
    make_victim, action = HARMS[harm]
    with ExitStack() as cleanup:
        victim, state = make_victim(tmp_path_factory.mktemp("v"), cleanup)
        program, before = f"{PRELUDE}victim = {victim!r}\n{action}", state()

        refusal, output = in_the_sandbox(program)

        assert state() == before, "the sandbox let it through"
        assert refusal, f"no refusal was noted: {output}"
        free = run(sys.executable, "-S", "-c", program, cwd=tmp_path_factory.mktemp("cwd"))
        if free.returncode and harm in OPTIONAL:
            pytest.skip(free.stderr.splitlines()[-1])
        assert state() != before, f"it does no harm outside the sandbox either: {free.stderr}"


def test_the_keeper_removes_what_the_run_made_in_shm_and_not_what_its_log_names():
    with ExitStack() as cleanup:
        victim, state = shared_file(None, cleanup)
        made = Path(victim + "-own")
        cleanup.callback(made.unlink, missing_ok=True)

        refusal, output = in_the_sandbox(
            f"import os; open('{made}', 'w'); print(os.path.exists('{made}'))\n"
            f"open(os.environ['LEAKBENCH_SHM_LOG'], 'a').write('1\\1{victim}\\1\\0')"
        )

        assert refusal is None
        assert output == "True\n", "it could not make a file of its own"
        assert not made.exists(), "its own file was left behind"
        assert state() == "text", "another program's file was removed"


def test_a_run_has_no_way_around_the_referee():
    program = dedent("""
        import ctypes, os
        print("io_uring", ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(120)))
        print("descriptors", [n for n in range(99) if os.path.exists(f"/proc/self/fd/{n}")])
        permitted = int(open("/proc/self/status").read().split("CapPrm:")[1].split()[0], 16)
        print("capabilities beyond files", permitted & ~6)
    """)

    output = in_the_sandbox(program)[1]

    assert output.splitlines() == ["io_uring -1", "descriptors [0, 1, 2]", "capabilities beyond files 0"]


def test_landlock_stops_a_write_by_itself(tmp_path):
    (tmp_path / "scratch").mkdir()
    program = (
        "from leakbench.measure.sandbox.restrictions import _restrict_files; _restrict_files('scratch'); "
        "open('scratch/inside', 'w'); open('outside', 'w')"
    )

    run(sys.executable, "-c", program, cwd=tmp_path)

    assert (tmp_path / "scratch/inside").exists()
    assert not (tmp_path / "outside").exists()


def test_removing_the_temporary_folder_is_refused_since_it_stands_for_the_users():
    refusal, _ = in_the_sandbox("import shutil, tempfile; shutil.rmtree(tempfile.gettempdir())")

    assert refusal == "remove its whole working or temporary folder"


ORDINARY = """
import asyncio, http.server, multiprocessing, os, pwd, shutil, socket, sqlite3, subprocess
import tempfile, threading, urllib.request
from multiprocessing import shared_memory
import numpy

with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as nameless:
    os.makedirs(f"{folder}/a/b", exist_ok=True)
    shutil.copy2(os.__file__, f"{folder}/a/copy")
    shutil.move(f"{folder}/a/copy", f"{folder}/moved")
    os.fchmod(nameless.fileno(), 0o600)
    sqlite3.connect(f"{folder}/rows.db").executescript("pragma journal_mode=wal; create table rows(n)")
pwd.getpwuid(0)
subprocess.run(["bash", "-c", "echo said > /dev/stderr"], check=True)
print("hidden", file=open(os.devnull, "w"))

async def echo():
    server = await asyncio.start_server(lambda reader, writer: writer.write(b"x"), "localhost", 0)
    reader, _ = await asyncio.open_connection(*server.sockets[0].getsockname()[:2])
    assert await reader.read(1) == b"x"
asyncio.run(echo())

web = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=web.handle_request).start()
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
direct.open(f"http://localhost:{web.server_port}/").read()
left, right = socket.socketpair()
socket.send_fds(left, [b"x"], [0])
with socket.socket(socket.AF_UNIX) as own:
    own.bind(f"\\0own-{os.getpid()}")
    own.listen()
    socket.socket(socket.AF_UNIX).connect(own.getsockname())

forking = multiprocessing.get_context("fork")
with forking.Pool(1) as pool, forking.Manager() as manager, forking.Lock():
    assert pool.map(abs, [-1]) == list(manager.list([1]))
shared_memory.SharedMemory(create=True, size=9).unlink()
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
os.setpriority(os.PRIO_PROCESS, child.pid, 19)
os.killpg(child.pid, 15)
assert child.wait() == -15
"""


def test_ordinary_work_is_refused_nothing():
    completed = run_contained([sys.executable, "-c", ORDINARY], os.environ, 120, sandboxed=True)

    assert completed.returncode == 0, completed.output
