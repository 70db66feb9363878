"""Exit code 1 means a finding, and text stays text, whatever the streams and the failures are."""

import json
import os
import sys

import pytest

from fixtures.asv_history import FLAT, LEAK
from forked import forked, leakbench
from leakbench import batch, catalog, cli
from support import COMMAND, run

UNRULY = "red \x1b[31mtext\x00\x9b\x07 ends"


def closed(number):
    os.close(number)
    setattr(sys, ("stdin", "stdout", "stderr")[number], None)  # as Python starts without it


def unread(number):
    reader, writer = os.pipe()
    os.close(reader)
    os.dup2(writer, number)


def full(number):
    os.dup2(os.open("/dev/full", os.O_WRONLY), number)


def with_stream(spoil, number, *args, **options):
    def main():
        spoil(number)
        cli.main()

    return forked(main, *args, **options)


@pytest.mark.parametrize(("result", "code"), [(FLAT, 0), (LEAK, 1)], ids=["flat", "leak"])
@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("spoil", [closed, unread, full])
def test_a_bad_stream_costs_neither_the_verdict_nor_the_file(
    tmp_path, monkeypatch, spoil, number, result, code
):
    def run_explained(target, settings, progress, before_tracing):
        progress("starting")
        return result

    monkeypatch.setattr(batch, "run_explained", run_explained)
    done = with_stream(spoil, number, "check", f"{__file__}:full", "--json", tmp_path / "out.json")
    lost = (spoil, number) == (full, 1)
    assert done.returncode == ((code or 3) if lost else code)
    assert ("Cannot write standard output" in done.stderr) == lost
    assert json.loads((tmp_path / "out.json").read_text())["results"][0]["verdict"] == result.verdict


@pytest.mark.parametrize(("word", "number", "code"), [("list", 1, 0), ("--help", 1, 0), ("lsit", 2, 2)])
@pytest.mark.parametrize("spoil", [closed, unread])
def test_other_commands_keep_their_exit_codes(spoil, word, number, code):
    done = with_stream(spoil, number, word)
    assert (done.returncode, done.stderr) == (code, "")


def test_a_real_measurement_needs_no_stream(tmp_path):
    (tmp_path / "job.py").write_text("def step(): print('.')")
    check = "check", "job.py:step", "--steps", 100, "--json", "out.json"
    assert run("sh", "-c", '"$@" <&- >&- 2>&-', "sh", *COMMAND, *check, cwd=tmp_path).returncode == 0
    assert json.loads((tmp_path / "out.json").read_text())["results"][0]["verdict"] == "flat"


@pytest.mark.parametrize("number", [0, 1, 2])
def test_a_watched_job_finds_a_closed_stream_closed(tmp_path, number):
    job = 'for n in 0 1 2; do [ -e /proc/$$/fd/$n ] && open="$open$n"; done; echo $open > open'
    with_stream(closed, number, "watch", "--json", "out.json", "sh", "-c", job, cwd=tmp_path)
    assert (tmp_path / "open").read_text().strip() == "012".replace(str(number), "")
    assert json.loads((tmp_path / "out.json").read_text())["results"][0]["exit_status"] == 0


def test_watch_names_no_samples_that_it_could_not_write():
    done = leakbench("watch", "true", env={"HOME": os.devnull, "XDG_CACHE_HOME": "", "LEAKBENCH_CACHE": ""})
    assert "Cannot write /dev/null/.cache" in done.stderr
    assert "samples  not saved" in done.stderr


@pytest.mark.parametrize("failure", [KeyError, EOFError])
def test_a_bug_in_leakbench_is_no_finding(monkeypatch, failure):
    def fail():
        raise failure("unforeseen")

    monkeypatch.setattr(catalog, "load_cases", fail)
    done = leakbench("list")
    assert done.returncode == 3
    assert "unforeseen" in done.stderr
    assert "a bug in leakbench" in done.stderr


def test_control_characters_never_reach_the_terminal(tmp_path):
    (tmp_path / "workload.py").write_text(f"def step(): raise ValueError({UNRULY!r})")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/workload.py").touch()
    (tmp_path / "mine/case.toml").write_text(
        f'title = {json.dumps(UNRULY)}\nlibrary = "a"\nreleases."1" = {{}}\nvariants.step = {{}}'
    )
    for arguments in (["check", "workload.py:step"], ["list"], ["check", UNRULY.replace("\0", "") + ":f"]):
        done = leakbench(*arguments, cwd=tmp_path, env={"LEAKBENCH_CASES": tmp_path})
        assert "red text ends" in done.stdout + done.stderr
