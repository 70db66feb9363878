"""Runs that end before the pacer is done: at the memory cap, at the timeout, or with the workload."""

import pytest

from leakbench.units import MIB


@pytest.mark.parametrize("length", [[], ["--steps", 10**6]])
def test_a_fast_leak_is_judged_under_the_cap(workshop, length):
    body = "kept = []\nwhile True:\n    kept.append(b'x' * 20 * 2**20)\n    yield"
    process, result = workshop.check(body, "--max-memory", "300MiB", *length)
    assert (process.returncode, result["verdict"]) == (1, "leak")
    assert result["bytes_per_step"] == pytest.approx(20 * MIB, rel=0.05)
    assert result["series"]["peak_bytes"] < 500 * MIB


@pytest.mark.parametrize(
    "hoard",
    ["kept.append(b'x' * 2**20)", "os.write(kept[0], bytes(2**20))"],
    ids=["heap", "unmapped shared memory"],
)
def test_a_step_that_eats_everything_is_stopped_and_not_called_clean(workshop, hoard):
    body = "kept = [os.memfd_create('x')]\nfor _ in range(150): yield\n"
    body += f"for _ in range(4000): {hoard}\nos._exit(9)"
    process, result = workshop.check(body, "--max-memory", "200MiB", "--steps", 200)
    assert (process.returncode, result["verdict"]) == (3, "inconclusive")
    assert "--max-memory" in process.stdout


def test_a_timeout_between_steps_is_inconclusive(workshop):
    process, result = workshop.check(
        "while True:\n    time.sleep(0.01)\n    yield", "--steps", 10**6, "--timeout", 4
    )
    assert (process.returncode, result["verdict"]) == (3, "inconclusive")


def test_a_generator_that_ends_is_judged_over_its_length(workshop):
    _, result = workshop.check("for _ in range(1500):\n    ctypes.CDLL(None).malloc(10_000)\n    yield")
    assert (result["verdict"], result["steps"]) == ("leak", 1500)
    assert "A cache of more than 1,500 entries" in result["judgement"]["notes"][0]
