import json
import os
import subprocess
import sys

import msgspec
import pytest

from leakbench.errors import LeakbenchError, UsageError
from leakbench.files import JSON_LIMIT_BYTES
from leakbench.results import read_results, write_results
from leakbench.results.stored import read_runs
from leakbench.verdict.judge import judge_steps
from support import ROOT

# Written by the first release. Never regenerate it: every later release must open it whole.
FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1.json"
CONTRACT = {
    "case",
    "variant",
    "release",
    "device",
    "status",
    "reason",
    "verdict",
    "cause",
    "steps",
    "bytes_per_step",
}


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def test_format_1_opens_whole(tmp_path):
    write_results(tmp_path / "again.json", read_runs(FORMAT_1))
    again = json.loads((tmp_path / "again.json").read_text())
    assert contains(again, json.loads(FORMAT_1.read_text()))
    assert all(result.keys() >= CONTRACT for result in again["results"])


def test_a_stored_series_can_be_judged_again():
    leak = read_results(FORMAT_1)[0]
    judgement = judge_steps(leak.series)
    assert (leak.name, judgement.verdict, judgement.cause) == ("lmdb_workers:reported", "leak", "heap")
    assert judgement.findings[0].rate.value / leak.step.items == pytest.approx(256, rel=0.05)


def test_a_file_that_went_through_a_windows_editor_opens(tmp_path):
    text = msgspec.json.format(FORMAT_1.read_text()).replace("\n", "\r\n")
    (tmp_path / "edited.json").write_bytes(text.encode("utf-8-sig"))
    assert read_results(tmp_path / "edited.json") == read_results(FORMAT_1)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            b'{"format": 2, "results": {"of": "another shape"}}',
            "format 2, but this leakbench only reads formats up to 1",
        ),
        (b'{"format": 1, "results": [{"case": "a', "damaged"),
        (b'{"format": 1, "results": [{"case": 3}]}', "damaged"),
        (b"\xff\xfe", "damaged"),
        (b"", "damaged"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, words):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(UsageError, match=f"bad.json.*{words}"):
        read_results(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda leak: leak.pop("judgement"), "lmdb_workers:reported has a verdict and no judgement"),
        (lambda leak: leak["judgement"]["findings"].clear(), "a leak with no findings"),
        (lambda leak: leak["series"]["samples"][-1].update(step=10**30), "step"),
        (lambda leak: leak["series"]["samples"][-1].update(step=-1), "step"),
        (lambda leak: leak.update(verdict="flat"), "differs from its judgement"),
    ],
)
def test_a_result_that_cannot_have_been_measured_is_named(tmp_path, damage, words):
    stored = json.loads(FORMAT_1.read_text())
    damage(stored["results"][0])
    (tmp_path / "bad.json").write_text(json.dumps(stored))
    with pytest.raises(UsageError, match=f"bad.json is damaged.*{words}"):
        read_results(tmp_path / "bad.json")


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(JSON_LIMIT_BYTES + 1)
    with pytest.raises(UsageError, match="over the limit"):
        read_results(tmp_path / "huge.json")


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(28, "No space left"), LeakbenchError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_write_that_fails_keeps_the_earlier_file(tmp_path, monkeypatch, failure, raised):
    def fail(descriptor):
        raise failure

    (tmp_path / "results.json").write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        write_results(tmp_path / "results.json", [])
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("results.json", "earlier")]


def test_a_kill_during_a_write_keeps_the_earlier_file_and_a_later_write_tidies_up(tmp_path):
    file = tmp_path / "results.json"
    file.write_text("earlier")
    program = (
        "import os, pathlib, sys; from leakbench.results import write_results; "
        "os.fsync = lambda _: os.kill(os.getpid(), 9); write_results(pathlib.Path(sys.argv[1]), [])"
    )
    assert subprocess.run([sys.executable, "-c", program, file]).returncode == -9
    assert (file.read_text(), len(os.listdir(tmp_path))) == ("earlier", 2)
    for left in tmp_path.iterdir():
        os.utime(left, (0, 0))
    write_results(file, [])
    assert (read_results(file), os.listdir(tmp_path)) == ([], [file.name])
