"""It is the only user of a lock, a port and a pipe, so each is free as soon as it has closed it."""

import fcntl
import mmap
import os
import socket
import time

import pace

ballast = [[number] for number in range(100_000)]  # so that a count takes a while
refused = set()
with socket.socket() as server:
    server.bind(("127.0.0.2", 0))  # the other tests use 127.0.0.1
    address = server.getsockname()
with open("mapped", "wb") as file:
    file.write(bytes(4096))


def lock(file):
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        refused.add(file.name)


while not pace.is_time_to_stop():
    pace.leak()
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with open("plain", "w") as plain, open("mapped", "r+b") as mapped, socket.socket() as server:
        lock(plain)
        lock(mapped)
        try:
            server.bind(address)
        except OSError:
            refused.add("port")
        with mmap.mmap(mapped.fileno(), 0):
            time.sleep(0.005)
    os.close(writer)
    try:
        os.read(reader, 1)
    except BlockingIOError:
        refused.add("end of the pipe")
    os.close(reader)
pace.report(refused=refused)
