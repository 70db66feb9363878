"""It forks, spawns and enters new namespaces, and is told of no child but its own."""

import ctypes
import gc
import multiprocessing
import os
import subprocess
import sys

import pace

CLONE_NEWUSER = 0x10000000


def enter_a_user_namespace():
    """Returns the kernel's error, or 0. The kernel refuses a process that has a second thread."""
    if not hasattr(os, "unshare"):
        return unshare_through_ctypes()
    try:
        os.unshare(CLONE_NEWUSER)
    except OSError as error:
        return error.errno
    return 0


def unshare_through_ctypes():
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    unshare.argtypes = [ctypes.c_int]
    return ctypes.get_errno() if unshare(CLONE_NEWUSER) else 0


def settings():
    return os.open(os.devnull, os.O_RDONLY), gc.get_threshold(), round(sys.getswitchinterval(), 4)


def status_of_a_fork(function):
    pid = os.fork()
    if pid == 0:
        os._exit(function())
    ended, status = os.wait()
    return os.WEXITSTATUS(status) if ended == pid and os.WIFEXITED(status) else -1


if __name__ == "__main__":
    at_the_start = settings()
    statuses, outputs = set(), set()
    for number, _ in enumerate(pace.rounds()):
        if number % 10 == 0:
            statuses.add(("settings", status_of_a_fork(lambda: int(settings()[1:] != at_the_start[1:]))))
            statuses.add(("unshare", status_of_a_fork(enter_a_user_namespace)))
            statuses.add(("ctypes", status_of_a_fork(unshare_through_ctypes)))
            outputs.add(subprocess.check_output(["echo", "hello"], text=True))
    namespace, squares = enter_a_user_namespace(), {}
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            squares[method] = pool.starmap(pow, [(2, 2), (3, 2)])
    pace.report(
        at_the_start=at_the_start,
        statuses=statuses,
        outputs=outputs,
        squares=squares,
        namespace=namespace,
    )
