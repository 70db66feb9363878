"""gunicorn with gevent, which loads its application before it forks its worker."""

import socket
import subprocess
import sys
import time

import pace

if __name__ != "__main__":
    import gevent.monkey

    gevent.monkey.patch_all()


def application(environ, start_response):
    pace.leak()
    start_response("200 OK", [])
    return [b"hello"]


def get():
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(120)
        connection.connect("socket")
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return connection.makefile().read().split()[-1]


if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
        listener.listen()
        options = [
            "--preload",
            "--worker-class=gevent",
            f"--bind=fd://{listener.fileno()}",
            "--log-level=error",
        ]
        gunicorn = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options, f"--pythonpath={sys.path[0]}", "server:application"],
            pass_fds=[listener.fileno()],
        )
    replies = set()
    while not pace.is_time_to_stop():
        replies.add(get())
        time.sleep(0.005)
    gunicorn.terminate()
    pace.report(replies=replies, status=gunicorn.wait())
