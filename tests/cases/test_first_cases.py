"""The reported loop and one control of three real cases, each on one real stack."""

import pytest

from leakbench.units import MIB
from support import measured

pytestmark = pytest.mark.stack


def leak_beside_control(folder, case, control, release):
    process, (reported, clean) = measured(
        folder, "run", f"{case}:reported", f"{case}:{control}", "--release", release
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert reported["verdict"] == "leak"
    assert clean["verdict"] in ("flat", "bounded", "reclaimable")
    return reported


def items_per_step(result):
    return result["step"]["items"]


def test_lmdb_leaks_a_transaction_in_forked_workers(tmp_path):
    result = leak_beside_control(tmp_path, "lmdb_workers", "open_in_worker", "3.0.0")

    assert result["cause"] == "heap"
    assert result["judgement"]["findings"][0]["process"] == "worker 1, worker 2"
    assert result["bytes_per_step"] / items_per_step(result) == pytest.approx(256, rel=0.1)


@pytest.mark.full
def test_jpegio_leaks_with_each_decode_in_workers(tmp_path):
    result = leak_beside_control(tmp_path, "jpegio_decode", "jpeglib_workers", "0.2.8")

    assert result["cause"] == "heap"
    assert result["judgement"]["findings"][0]["process"] == "worker 1, worker 2"
    assert result["bytes_per_step"] / items_per_step(result) == pytest.approx(3330, rel=0.1)


@pytest.mark.full
def test_ffcv_leaks_a_thread_and_its_buffers_with_each_break(tmp_path):
    result = leak_beside_control(tmp_path, "ffcv_early_break", "full_epoch", "1.0.2")

    assert result["cause"] == "threads"
    assert result["judgement"]["threads_per_step"] == pytest.approx(1, rel=0.1)
    assert result["bytes_per_step"] == pytest.approx(15 * MIB, rel=0.1)
