"""Tracking issues, against a stand-in for GitHub's API on this machine, and the workflows."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from msgspec import structs

from fixtures.asv_history import FIXTURE, FLAT, LEAK, copy_of_history
from leakbench.catalog import StackSpec
from leakbench.nightly import issues
from leakbench.stacks import ensure_stack
from support import FROZEN, ROOT


class Api(BaseHTTPRequestHandler):
    def answer(self, content, status=200):
        allowed = self.headers["Authorization"] == "Bearer token" and self.path.startswith(
            "/repos/us/ours/issues"
        )
        self.send_response(self.server.refusal or (status if allowed else 403))
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def body(self):
        self.server.writes += 1
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def do_GET(self):
        query = {key: value for key, (value,) in parse_qs(urlsplit(self.path).query).items()}
        listed = [issue for issue in self.server.issues if query["state"] in ("all", issue["state"])]
        size, page = int(query["per_page"]), int(query["page"])
        self.answer(listed[size * (page - 1) : size * page])

    def do_POST(self):
        self.server.issues.append({"number": len(self.server.issues), "state": "open", **self.body()})
        self.answer(self.server.issues[-1], 201)

    def do_PATCH(self):
        self.server.issues[int(self.path.rpartition("/")[2])].update(self.body())
        self.answer({})

    def log_message(self, *args):
        pass


@pytest.fixture
def github(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        server.issues, server.writes, server.refusal = [], 0, None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GITHUB_REPOSITORY", "us/ours")
        monkeypatch.setenv("GITHUB_TOKEN", "token")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_an_issue_is_updated_and_never_repeated(script, github):
    title = "forked_lmdb: a new leak with lmdb 1.7.1"
    github.issues += [
        {"number": n, "state": "open", "title": f"{title}.{n}", "body": None} for n in range(150)
    ]
    github.issues[0].update(title=title, pull_request={})
    script.night(reported=LEAK)
    issues.main(script.out)
    (opened,) = github.issues[150:]
    assert opened["title"] == title
    assert "8,192 B per batch" in opened["body"]

    opened["state"] = "closed"
    script.night()
    issues.main(script.out)
    assert (github.writes, opened["state"]) == (1, "closed")

    script.night(reported=FLAT)
    script.night(reported=LEAK)
    issues.main(script.out)
    assert [issue["title"] for issue in github.issues[150:]] == [
        title,
        "forked_lmdb: a leak is fixed with lmdb 1.7.1",
    ]
    assert opened["state"] == "open"
    assert str(script.calendar.day) in opened["body"]


def test_a_flood_is_one_issue(script):
    (finding,) = script.night(reported=LEAK).findings
    ((title, body),) = issues.issues_for(
        [structs.replace(finding, case=f"case_{n}") for n in range(300)]
    ).items()
    assert title == "Many cases changed on 2027-01-02"
    assert "case_299" in body
    assert len(body) <= 65_536


def test_a_dry_run_sends_nothing(github, capsys):
    issues.main(FIXTURE / "history", dry_run=True)
    assert capsys.readouterr().out.startswith("# forked_lmdb: a new leak with lmdb 3.0.0")
    assert github.writes == 0


@pytest.mark.parametrize(("token", "code", "message"), [("wrong", 3, "403"), ("", 2, "Set GITHUB_TOKEN")])
def test_a_refusal_is_a_message(github, monkeypatch, capsys, token, code, message):
    monkeypatch.setenv("GITHUB_TOKEN", token)
    with pytest.raises(SystemExit) as ending:
        issues.main(FIXTURE / "history")
    assert ending.value.code == code
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("status", "remedy"),
    [(401, "GITHUB_TOKEN"), (404, "GITHUB_REPOSITORY"), (410, "Turn them on"), (503, "tries again")],
)
def test_each_answer_has_its_own_remedy(github, capsys, status, remedy):
    github.refusal = status
    with pytest.raises(SystemExit):
        issues.main(FIXTURE / "history")
    message = capsys.readouterr().err
    assert remedy in message
    assert "issues: write" not in message


def test_a_damaged_ledger_is_not_taken_for_a_quiet_week(tmp_path, capsys):
    history = copy_of_history(tmp_path)
    (history / "findings/default/forked_lmdb.json").write_text("{")
    with pytest.raises(SystemExit) as ending:
        issues.main(history, dry_run=True)
    assert ending.value.code == 2
    assert "forked_lmdb.json is damaged" in capsys.readouterr().err


@pytest.mark.stack
def test_the_workflows_pass_actionlint():
    workflows = sorted((ROOT / ".github" / "workflows").glob("*.yml"))
    assert len(workflows) == 2
    tools = ensure_stack(StackSpec(python="3.11", frozen=FROZEN, conda=("actionlint", "shellcheck")))
    done = subprocess.run(["actionlint", *workflows], cwd=ROOT, env=tools.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
