"""Under gevent or eventlet, the work is done in a fork, by green threads that talk over a socket."""

import sys

if sys.argv[1] == "gevent":
    import gevent.monkey

    gevent.monkey.patch_all()
else:
    import warnings

    warnings.simplefilter("ignore")  # eventlet says that it is deprecated
    import eventlet

    eventlet.monkey_patch()

import os
import socket
import threading

import pace


def echo(connection):
    for message in iter(lambda: connection.recv(100), b""):
        connection.sendall(message)


def work():
    ours, theirs = socket.socketpair()
    server = threading.Thread(target=echo, args=(theirs,))
    server.start()
    replies = set()
    for _ in pace.rounds():
        ours.sendall(b"hello")
        replies.add(ours.recv(100).decode())
    ours.close()
    server.join()
    pace.report(replies=replies)


pid = os.fork()
if pid == 0:
    work()
    os._exit(3)
pace.report(child=os.WEXITSTATUS(os.waitpid(pid, 0)[1]))
