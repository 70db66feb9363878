"""The functions that gevent and eventlet replace with versions that run the job's event loop.

The agent needs the real ones. In a job that it starts with, it binds them before they can be replaced. In one
that was running already, leakbench_attach.py puts the real ones here before anything imports them.
"""

from _thread import _count, _local, allocate_lock, get_ident, start_new_thread
from posix import stat, waitpid
from time import sleep

__all__ = ["_count", "_local", "allocate_lock", "get_ident", "sleep", "start_new_thread", "stat", "waitpid"]

MODULES = {
    "_local": "_thread",
    "allocate_lock": "_thread",
    "get_ident": "_thread",
    "start_new_thread": "_thread",
    "sleep": "time",
}
