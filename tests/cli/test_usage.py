import re
import sys
from pkgutil import iter_modules

import pytest

import support
from leakbench.cli import commands, options
from leakbench.cli.targets import one_target
from leakbench.errors import UsageError
from leakbench.units import parse_size
from support import elsewhere, leakbench, measured


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "job.py").write_text("def step(): pass\ndef needs(data): pass\n")
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run lmdb_worker", "Did you mean 'lmdb_workers'?"),
        ("run lmdb_workers:reportd", "Did you mean 'reported'?"),
        ("run lmdb_workers --release newest", "is not a release"),
        ("run lmdb_workers --release 1.6.2/../x", "is not a release"),
        ("run --release 1.0", "Name a case"),
        ("run ffcv_early_break --release 1.0.1", "fails at import"),
        ("run job.py:step", "leakbench check"),
        ("run lmdb_workers --python 3.11", "path of an interpreter"),
        ("run --replay job.py", "damaged, or is another kind of file"),
        ("check job.py", "FILE.py:FUNCTION"),
        ("check missing.py:step", "There is no file missing.py"),
        ("check job.py:stpe", "Choose from: step"),
        ("check job.py:needs", "Give its arguments defaults"),
        ("check job.py:step --max-memory lots", "500MiB"),
        ("check job.py:step --timeout 0", "above zero"),
        ("check job.py:step --timeout nan", "above zero"),
        ("check job.py:step --steps 0", "--steps"),
        ("check job.py:step --budget 0", "--budget 0 is not a time"),
        ("check job.py:step --steps 9 --quick", "Drop one"),
        ("check job.py:step --with=--pre", "is not a requirement"),
        ("check job.py:step --python /no/python", "is not a program"),
        ("check job.py:step --json job.py/out.json", "Cannot write"),
        ("watch -- no-such-program", "Cannot run 'no-such-program'"),
    ],
)
def test_bad_usage_names_the_cause_and_exits_2(folder, arguments, words):
    process = leakbench(*arguments.split(), cwd=folder)
    assert process.returncode == 2
    assert words in process.stdout + process.stderr
    assert "Traceback" not in process.stderr


def test_without_a_gpu_cuda_is_skipped_before_any_download(tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": "", "LEAKBENCH_CACHE": tmp_path / "cache"}
    process, (result,) = measured(tmp_path, "run", "amp_o1_cpu_copy:reported", "--device", "cuda", env=env)
    assert (process.returncode, result["status"], result["verdict"]) == (0, "skipped", None)
    assert "No NVIDIA GPU" in process.stdout
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(("expect", "code"), [("flat", 0), ("leak", 1)])
def test_run_exits_1_on_a_verdict_that_was_not_expected(folder, expect, code):
    (folder / "own").mkdir()
    (folder / "job.py").rename(folder / "own" / "workload.py")
    (folder / "own" / "case.toml").write_text(
        'library = "pytest"\nsteps = 100\nreleases."1" = {}\n'
        f'variants.step.expect = {{ "<2" = "bounded", ">2" = "{expect}" }}\n'
        'variants.needs.requires = ["no_such.module"]\n'
    )
    process, results = measured(
        folder, "run", "own", "--python", sys.executable, env={"LEAKBENCH_CASES": folder}
    )
    assert process.returncode == code
    assert [(r["release"], r["status"]) for r in results] == [
        (pytest.__version__, s) for s in ("measured", "skipped")
    ]
    assert "It needs no_such.module" in results[1]["reason"]


@pytest.mark.parametrize(
    "arguments",
    [
        "run",
        "check a.py:b",
        "watch true",
        "nightly --out x",
        "report a.py:b --out x",
        "bisect a.py:b --package p --from 1 --to 2",
    ],
)
def test_elsewhere_one_sentence_says_that_measuring_needs_linux(arguments, tmp_path):
    process = elsewhere("leakbench.cli", *arguments.split(), cwd=tmp_path)
    assert process.returncode == 3
    assert process.stderr.startswith("leakbench: Measuring needs Linux")
    assert process.stderr.count("\n") == 1


@pytest.mark.parametrize("arguments", ["list", "new mine", "init suite"])
def test_what_measures_nothing_works_elsewhere(arguments, tmp_path):
    process = elsewhere("leakbench.cli", *arguments.split(), cwd=tmp_path)
    assert (process.returncode, process.stderr) == (0, "")


def test_the_help_lists_every_command_once_under_a_goal():
    sections = leakbench("--help").stdout.split("\n\n")
    listed = {section.partition(":")[0]: re.findall(r"(?m)^  ([a-z]+)  ", section) for section in sections}

    assert sorted(name for names in listed.values() for name in names) == sorted(
        module.name for module in iter_modules(commands.__path__)
    )
    assert listed["My job's memory climbs"][0] == "watch"
    assert listed["Other commands"] == ["cache"]


def test_a_bare_case_never_means_its_control(folder, monkeypatch):
    (folder / "job.py").rename(folder / "workload.py")
    (folder / "case.toml").write_text(
        'library = "six"\nreleases."1" = {}\nvariants.needs.control = true\nvariants.step.expect = "leak"\n'
    )
    monkeypatch.setenv("LEAKBENCH_CASES", str(folder))

    assert one_target(folder.name).variant == "step"


@pytest.mark.parametrize("word", ["--help", "list"])
def test_start_up_imports_nothing_heavy(word):
    process = support.leakbench(word, env={"PYTHONPROFILEIMPORTTIME": "1"}, afresh=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in process.stderr.splitlines()}
    assert process.returncode == 0
    assert "typer" in imported
    assert not imported & {"asv", "jinja2", "matplotlib", "numpy", "psutil", "rattler", "uv"}


@pytest.mark.parametrize(
    ("text", "size"), [("500MiB", 500 * 2**20), ("2G", 2 * 2**30), ("1.5 gb", 1_500_000_000), ("4096", 4096)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-1G", "1,5G", "2 GiBs"])
def test_what_is_not_a_size(text):
    with pytest.raises(UsageError):
        parse_size(text)


@pytest.mark.stack
def test_run_names_the_release_that_leaks_when_the_newest_is_fixed():
    process = leakbench("run", "lmdb_getmulti")
    assert process.returncode == 0
    hints = [line.partition("To see it: ")[2] for line in process.stderr.splitlines() if "To see it" in line]
    assert hints == ["leakbench run lmdb_getmulti:reported --release 1.8.1"]


@pytest.mark.parametrize(
    ("timeout", "budget", "timeout_s"), [(None, None, 600), (None, 200, 800), (600, 200, 600), (5, None, 5)]
)
def test_a_budget_raises_only_a_timeout_that_was_not_given(timeout, budget, timeout_s):
    assert options._settings(None, timeout=timeout, budget=budget).timeout_s == timeout_s
