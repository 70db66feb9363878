import socket

import pytest

from package_index import only_index


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """One for all of these tests, so that Python is fetched once."""
    return tmp_path_factory.mktemp("caché with spaces")


@pytest.fixture
def index(tmp_path, monkeypatch, shared_cache):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(shared_cache))
    with only_index(tmp_path / "index", monkeypatch) as index:
        yield index


@pytest.fixture
def dead_url(monkeypatch):
    """A port that is ours, on which nothing listens."""
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"
