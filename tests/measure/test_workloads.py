"""Every kind of function really has its body run, wherever and however leakbench is started."""

import os
import sys
import textwrap

import pytest

from support import leakbench, measured, run

HEAD = """
import asyncio, contextlib, contextvars, functools, os
KEPT, LOOPS = [], set()

async def keep():
    LOOPS.add(asyncio.get_running_loop())
    assert len(LOOPS) == 1
    await asyncio.sleep(0)
    KEPT.append(os.urandom(10_000))

async def stream():
    while True:
        await keep()
        yield
"""
ASYNCHRONOUS = {
    "coroutine": "async def steps(device): await keep()",
    "decorated": "steps = functools.wraps(keep)(lambda: keep())",
    "async generator": "steps = stream",
    "returns an async generator": "def steps(): return stream()",
    "sets up, then returns one": "async def steps(): return stream()",
    "returns a future": """
        asyncio.set_event_loop(asyncio.new_event_loop())
        def steps(): return asyncio.gather(keep())
    """,
    "one task throughout": """
        async def steps():
            task = asyncio.current_task()
            async for _ in stream():
                assert asyncio.current_task() is task
                yield
    """,
}


def check(folder, source, *options, **more):
    (folder / "job.py").write_text(HEAD + textwrap.dedent(source))
    process, (result,) = measured(folder, "check", folder / "job.py:steps", "--steps", 200, *options, **more)
    return process, result


@pytest.mark.parametrize("kind", ASYNCHRONOUS)
def test_asynchronous_steps_run_on_one_loop(tmp_path, kind):
    process, result = check(tmp_path, ASYNCHRONOUS[kind])
    assert (result["verdict"], result["reason"]) == ("leak", None), process.stdout
    assert result["bytes_per_step"] == pytest.approx(10_000, rel=0.05)


def test_an_async_generator_cleans_up_and_its_errors_name_its_line(tmp_path):
    source = """
        async def steps():
            try:
                while True:
                    yield
            finally:
                await asyncio.sleep(0)
                raise ValueError("cleaning")
    """
    process, result = check(tmp_path, source)
    assert process.returncode == 3
    assert "clean-up: it raised ValueError (at job.py:22): cleaning" in result["reason"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def steps(): keep()", "keep() is never awaited"),
        ("def steps():\n    while True: yield keep()", "keep() is never awaited"),
        ("@contextlib.contextmanager\ndef steps(): yield KEPT.append(1)", "is a context manager"),
    ],
)
def test_a_body_that_would_never_run_is_refused(tmp_path, source, words):
    process, result = check(tmp_path, source)
    assert (process.returncode, result["verdict"]) == (2, None)
    assert words in result["reason"]


def test_work_that_is_returned_undone_is_pointed_out(tmp_path):
    process, _ = check(tmp_path, "def steps(): return map(KEPT.append, range(9))")
    assert "type map, which was dropped without being run" in process.stdout


@pytest.mark.stack
def test_a_report_reproduces_an_asynchronous_leak(tmp_path):
    (tmp_path / "job.py").write_text(HEAD + ASYNCHRONOUS["coroutine"])
    process = leakbench("report", tmp_path / "job.py:steps", "--steps", 200, "--out", tmp_path / "out")
    assert process.returncode == 0, process.stdout + process.stderr
    assert "job.py" not in (tmp_path / "out/repro.py").read_text()
    assert "keep (repro.py" in (tmp_path / "out/issue.md").read_text()
    assert run(sys.executable, tmp_path / "out/repro.py", env={"PYTHONSAFEPATH": 1}).returncode == 1


def test_the_callers_environment_means_what_it_would_to_python(tmp_path):
    for folder in ("src", "bin", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "src/mine.py").touch()
    (tmp_path / "here.py").touch()
    (tmp_path / "bin/tool").touch(mode=0o755)
    env = {"PYTHONSAFEPATH": 1, "PYTHONPATH": "src:", "PATH": f"bin:{os.environ['PATH']}"}
    source = "import here, mine, shutil\nassert shutil.which('tool')\ndef steps(): pass"
    process, result = check(tmp_path / "elsewhere", source, env=env, cwd=tmp_path)
    assert result["verdict"] == "flat", process.stdout


@pytest.mark.parametrize(
    "reading", ["open('config.yaml').close()", "assert os.path.exists('config.yaml'), \"no 'config.yaml'\""]
)
def test_a_relative_path_is_explained_and_works_with_cwd(tmp_path, reading):
    (tmp_path / "config.yaml").touch()
    _, result = check(tmp_path, f"def steps(): {reading}", cwd=tmp_path)
    assert "runs in an empty folder" in result["reason"]
    _, result = check(tmp_path, f"def steps(): {reading}", "--cwd", ".", cwd=tmp_path)
    assert result["verdict"] == "flat"
    assert (tmp_path / "config.yaml").exists()


def test_a_missing_absolute_path_is_not_blamed_on_the_folder(tmp_path):
    _, result = check(tmp_path, "def steps(): open('/no/such/config.yaml')")
    assert "FileNotFoundError" in result["reason"]
    assert "--cwd" not in result["reason"]
