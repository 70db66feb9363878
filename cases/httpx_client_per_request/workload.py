"""Asks a server in the same process for its status, with a new client each time or with one for all."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Iterator

import httpx


class Status(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(204)
        self.end_headers()


@contextlib.contextmanager
def serve() -> Iterator[str]:
    with HTTPServer(("127.0.0.1", 0), Status) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/status"
        finally:
            server.shutdown()


def reported() -> Iterator[None]:
    with serve() as url:
        while True:
            with httpx.Client(trust_env=False) as client:
                assert client.get(url).status_code == 204
            yield


def one_client() -> Iterator[None]:
    with serve() as url, httpx.Client(trust_env=False) as client:
        while True:
            assert client.get(url).status_code == 204
            yield
