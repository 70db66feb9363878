"""The real command, on a package whose releases lie on a local index."""

import json

import pytest

from package_index import commit, git, only_index, project
from support import leakbench, measured

CLEAN = "def step(): return bytes(100_000)"
LEAKING = "kept = []\ndef step(): kept.append(b'x' * len(range(20_000)))"


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    # psutil is on no index here: it has to come from the interpreter that runs the test.
    (tmp_path / "work.py").write_text("import psutil\nfrom loader import step\n")
    with only_index(tmp_path / "index", monkeypatch) as index:
        yield index


def bisect(first, last, *options, target="work.py:step"):
    return leakbench("bisect", target, "--package", "loader", "--from", first, "--to", last, *options)


@pytest.mark.slow
def test_it_skips_bad_releases_and_confirms_the_boundary(index, tmp_path):
    index.wheel("helper", "1.0")
    index.wheel("loader", "1.0", CLEAN)
    index.wheel("loader", "1.1", CLEAN)
    index.wheel("loader", "1.2", LEAKING, yanked=True)
    index.wheel("loader", "1.3", "raise ImportError('a module is missing')")
    index.sdist("loader", "1.4", "raise SystemExit(1)")
    index.wheel("loader", "2.0rc1", LEAKING)
    index.wheel("loader", "2.0", LEAKING, requires=["helper"])
    process = bisect("2.0", "1.0", "--json", "out.json")
    assert process.returncode == 0, process.stdout + process.stderr
    for expected in (
        "Skipped 1.2: It is yanked.",
        "a module is missing",
        "loader==1.4 does not build from source",
        "may be in a release that was skipped: 1.2, 1.3, 1.4.",
        "had to change with it: helper from absent to 1.0.",
        "The leak was introduced between loader 1.1 and 2.0.",
    ):
        assert expected in process.stdout
    stored = json.loads((tmp_path / "out.json").read_text())
    assert stored["boundary"] == {"before": "1.1", "after": "2.0"}
    assert [(result["release"], result["verdict"]) for result in stored["results"][-2:]] == [
        ("1.1", "flat"),
        ("2.0", "leak"),
    ]


@pytest.mark.slow
@pytest.mark.full
def test_a_checkout_is_set_against_its_last_release(index, tmp_path):
    for version in ("1.0", "1.1", "2.0"):
        index.wheel("loader", version, CLEAN)
    checkout = project(tmp_path / "my loader", "loader", CLEAN)
    head = commit(checkout)
    git(checkout, "tag", "1.1")
    (checkout / "src/loader.py").write_text(LEAKING)
    process = leakbench("bisect", "work.py:step", "--package=loader", "--to=my loader", "--json=out.json")
    assert "The leak was introduced between loader 1.1 and local." in process.stdout, process.stderr
    assert f"local code at commit {head[:12]}, with uncommitted changes" in process.stdout
    stored = json.loads((tmp_path / "out.json").read_text())
    assert stored["boundary"] == {"before": "1.1", "after": "local"}
    assert [result["release"] for result in stored["results"]] == ["1.1", None, "1.1", None]


@pytest.mark.slow
def test_ends_that_agree_give_no_boundary(index, tmp_path):
    index.wheel("loader", "1.0", CLEAN)
    index.wheel("loader", "2.0", CLEAN)
    process = bisect("1.0", "2.0", "--json", "out.json")
    assert process.returncode == 3
    assert "Both ends agree" in process.stdout
    assert "boundary" not in json.loads((tmp_path / "out.json").read_text())


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        ("1.0", "1.5", "no release 1.5. Nearest: 1.0, 2.0"),
        ("1", "1.0", "both 1"),
        ("1.0", "new", "as versions"),
        ("1.0", "./nowhere", "There is no folder or file"),
        (".", "..", "both local code"),
    ],
)
def test_bad_ends_are_bad_usage(index, first, last, message):
    index.wheel("loader", "1.0")
    index.wheel("loader", "2.0")
    process = bisect(first, last)
    assert process.returncode == 2
    assert message in process.stderr


def test_a_mistyped_function_is_not_tried_on_every_release(index):
    for version in ("1.0", "1.5", "2.0"):
        index.wheel("loader", version, CLEAN)
    process = bisect("1.0", "2.0", target="work.py:stepp")
    assert process.returncode == 2
    assert "stepp" in process.stderr
    assert "1.5" not in process.stdout


@pytest.mark.stack
@pytest.mark.full
def test_a_fix_is_found_in_a_real_case_and_its_result_replays(tmp_path):
    ends = ("--package", "lmdb", "--from", "1.8.1", "--to", "2.1.0")
    process, results = measured(tmp_path, "bisect", "lmdb_getmulti", *ends)
    assert "The leak was fixed between lmdb 1.8.1 and 2.0.0." in process.stdout
    (tmp_path / "old.json").write_text(json.dumps({"format": 1, "results": results[:1]}))
    process, (replayed,) = measured(tmp_path, "run", "--replay", tmp_path / "old.json")
    assert (process.returncode, replayed["verdict"]) == (0, "leak")
    assert replayed["environment"]["packages"] == results[0]["environment"]["packages"]
