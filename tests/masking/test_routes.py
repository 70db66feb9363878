"""Secrets are planted by every route, and then every byte that leakbench wrote is searched for them."""

import base64
import json
import os
import shutil
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import leakbench as package
from leakbench.catalog import Library
from leakbench.catalog.names import source_of
from leakbench.stacks import StackError, own_stack, with_release
from package_index import commit, git, only_index, project
from support import COMMAND, ROOT, leakbench, run

MARK = "PLANTED"  # it is in every secret


def assert_no_secret(*places):
    """A place is a finished process, a file or a folder."""
    found = []
    for place in places:
        if not isinstance(place, Path):
            found += [line for line in (place.stdout + place.stderr).splitlines() if MARK in line]
            continue
        assert place.exists(), f"{place} was not written"
        for path in [place, *place.rglob("*")]:
            is_file = path.is_file() and not path.is_symlink()
            if MARK in path.name or (is_file and MARK.encode() in path.read_bytes()):
                found.append(path)
    assert found == []


WORKLOAD = """
import os, sys
import settings

kept = []

def fetch(user, password, **options):
    assert password == settings.DB_PASSWORD
    kept.append(bytes(5000)); api_key = "PLANTED-on-the-line"

print("connecting with", settings.DB_PASSWORD, repr(os.environ.get("SHOP_TOKEN")))

def step():
    fetch("ana", "PLANTED-in-a-module", url="https://example.org/data?sig=PLANTED-signature")
"""


@pytest.mark.stack
def test_a_report(tmp_path):
    (tmp_path / "job.py").write_text(WORKLOAD)
    (tmp_path / "settings.py").write_text('DB_PASSWORD = "PLANTED-in-a-module"\n')
    out, env = tmp_path / "out", {"SHOP_TOKEN": "PLANTED\\in the environment"}

    process = leakbench("report", "job.py:step", "--out", out, "--json", "all.json", cwd=tmp_path, env=env)

    assert process.returncode == 0, process.stderr
    assert_no_secret(process, out, tmp_path / "all.json")
    issue = (out / "issue.md").read_text()
    assert "the value of `SHOP_TOKEN`, credentials in a URL, key, password." in issue
    assert (out / "repro.py").read_text() in issue
    assert "warning: repro.py contains" not in process.stderr


def test_an_error_that_is_cut_inside_a_secret(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os\nPASSWORD = 'PLANTED-in-source'\n"
        "def step(): raise ValueError(f'{PASSWORD} is wrong\\n' + 'z' * 280 + os.environ['SHOP_TOKEN'])\n"
    )
    env = {"SHOP_TOKEN": "PLANTED-and-longer-than-the-line"}

    process = leakbench("check", "job.py:step", "--json", "out.json", cwd=tmp_path, env=env)

    assert "<secret> is wrong" in process.stdout
    assert_no_secret(process, tmp_path / "out.json")


def test_a_bad_argument():
    process = leakbench("show", "old.json", "https://ana:PLANTED-1@example.org")

    assert "https://<secret>@example.org" in process.stderr
    assert_no_secret(process)


def test_the_python_api(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "PLANTED-for-the-api")

    with pytest.raises(package.LeakbenchError, match=r"KeyError.*<secret>"):
        package.check(lambda: {}[os.environ["SHOP_TOKEN"]], quick=True)


def test_a_result_that_an_earlier_release_stored(tmp_path):
    stored = json.loads((ROOT / "tests/fixtures/format-1.json").read_text())
    result = next(result for result in stored["results"] if not result.get("case"))
    result |= {"reason": "connect(password='PLANTED-long-ago') failed"}
    (tmp_path / "old.json").write_text(json.dumps({"format": 1, "results": [result]}))

    shown = leakbench("show", "old.json", cwd=tmp_path)
    reported = run(*COMMAND, "report", "old.json", "--out", "out", cwd=tmp_path)

    assert "password='<secret>'" in shown.stdout
    assert_no_secret(shown, reported, tmp_path / "out")
    assert "secret were masked: password." in (tmp_path / "out/issue.md").read_text()


TESTS = """
import os, pytest

@pytest.mark.parametrize("token", [os.environ["FIRST_LOGIN"], os.environ["SECOND_LOGIN"]])
def test_login(token):
    pass

@pytest.mark.no_leak
def test_only_passes_in_pytest():
    if "LEAKBENCH_REPEATS" in os.environ:
        assert os.environ["SHOP_SECRET"] == "other"
"""
LOGINS = {"FIRST_LOGIN": "PLANTED-1", "SECOND_LOGIN": "PLANTED-2", "SHOP_SECRET": "PLANTED-" * 40 + "end"}


def test_the_shards_of_a_sweep(tmp_path):
    (tmp_path / "test_shop.py").write_text(TESTS)
    (tmp_path / "conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--db-password')")
    arguments = ["--", "test_shop.py", "--db-password", "PLANTED-flag"]

    shards = [
        leakbench("sweep", "--out", f"out/{n}", "--shard", f"{n}/2", *arguments, cwd=tmp_path, env=LOGINS)
        for n in (1, 2)
    ]
    merged = leakbench("sweep", "--out", "out/all", "--merge", "out/1", "out/2", cwd=tmp_path)

    assert_no_secret(*shards, merged, tmp_path / "out")
    tests = json.loads((tmp_path / "out/all/sweep.json").read_text())["tests"]
    assert {test["id"]: test["status"] for test in tests} == {
        "test_shop.py::test_login[<secret>] #1": "clean",
        "test_shop.py::test_login[<secret>] #2": "clean",
        "test_shop.py::test_only_passes_in_pytest": "not judged",
    }


def test_the_pytest_plugin(tmp_path):
    (tmp_path / "test_shop.py").write_text(TESTS)

    process = run(sys.executable, "-m", "pytest", "-k", "only", cwd=tmp_path, env=LOGINS)

    assert "could not be judged" in process.stdout
    assert_no_secret(process)


@pytest.mark.full
@pytest.mark.stack
def test_a_leaking_test_whose_parameter_is_a_secret(tmp_path):
    (tmp_path / "shop.py").write_text(
        "import ctypes\ndef connect(token): ctypes.CDLL(None).malloc(3000 + len(token))\n"
    )
    (tmp_path / "test_shop.py").write_text(
        "import os, pytest, shop\n@pytest.mark.parametrize('login', [os.environ['SHOP_TOKEN']])\n"
        "def test_connect(login): shop.connect(login)\n"
    )

    process = leakbench("sweep", "--out", "out", cwd=tmp_path, env={"SHOP_TOKEN": "PLANTED-parameter"})

    assert process.returncode == 1, process.stderr
    assert_no_secret(process, tmp_path / "out")
    (report,) = (tmp_path / "out/reports").iterdir()
    assert 'os.environ.get("SHOP_TOKEN"' in (report / "repro.py").read_text()
    assert "`pytest test_shop.py::test_connect`" in (report / "issue.md").read_text()
    assert run(sys.executable, "repro.py", cwd=report).returncode == 1, "it fails without the variable"


class _Guarded(SimpleHTTPRequestHandler):
    """Serves a folder to one login, and repeats any other in its refusal."""

    extensions_map = {".json": "application/vnd.pypi.simple.v1+json"}  # noqa: RUF012

    def translate_path(self, path):
        return super().translate_path(path + "index.json" if path.endswith("/") else path)

    def do_GET(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if login == "ana:PLANTED=right":
            return super().do_GET()
        self.send_response(403 if login else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        return self.wfile.write(f"{login.rpartition(':')[2] or login} is not allowed\n".encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def guarded(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Guarded, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("login", ["PLANTED-token", "ana:PLANTED-wrong"])
def test_a_git_server_that_refuses(tmp_path, login):
    (tmp_path / "job.py").write_text("def step(): pass")
    with guarded(tmp_path) as server:
        options = ["--with", f"git+http://{login}@{server}/lib.git", "--json", "out.json"]
        process = leakbench("check", "job.py:step", *options, cwd=tmp_path)

    assert "git failed" in process.stdout + process.stderr
    assert_no_secret(process, tmp_path / "out.json")


def test_private_code_and_a_private_index_leave_nothing_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    own = own_stack(Path(sys.executable))
    with only_index(tmp_path / "index", monkeypatch) as index, guarded(tmp_path) as server:
        index.wheel("needed", "1.0")
        index.sdist("noisy", "1.0", "import os; raise SystemExit(os.environ['PIP_INDEX_URL'])")
        commit(project(tmp_path / "lib", "lib", more="Requires-Dist: needed\n"))
        git(tmp_path / "lib", "update-server-info")
        shutil.copytree(tmp_path / "lib/.git", tmp_path / "lib.git")
        monkeypatch.setenv("PIP_INDEX_URL", f"http://ana:PLANTED=right@{server}/index")
        source = source_of(f"git+http://ana:PLANTED=right@{server}/lib.git")

        python = with_release(own, Library(package="lib", version=None), source=source)
        with pytest.raises(StackError, match=r"noisy.* does not build"):
            with_release(own, Library(package="noisy", version="1.0"))

    assert own_stack(python).version_of("needed") == "1.0"
    assert_no_secret(tmp_path / "cache")


@pytest.mark.stack
def test_a_stack_of_private_code_is_built_once_and_its_replay_names_the_remedy(tmp_path):
    commit(project(tmp_path / "lib", "lib"))
    git(tmp_path / "lib", "update-server-info")
    shutil.copytree(tmp_path / "lib/.git", tmp_path / "lib.git")
    (tmp_path / "job.py").write_text("import lib\ndef step(): pass\n")
    place = {"cwd": tmp_path, "env": {"LEAKBENCH_CACHE": tmp_path / "cache"}}
    with guarded(tmp_path) as server:
        options = ["--with", f"git+http://ana:PLANTED=right@{server}/lib.git", "--json", "out.json"]
        first, second = (leakbench("check", "job.py:step", *options, **place) for _ in range(2))
    replayed = leakbench("run", "--replay", "out.json", **place)

    assert second.returncode == 0, second.stdout
    assert "building" in first.stderr
    assert "building" not in second.stderr
    assert "Pass that code's folder, wheel or URL to --with" in replayed.stderr
    assert_no_secret(first, second, replayed, tmp_path / "out.json", tmp_path / "cache")
