import ctypes
import time

import pytest

RUNS = []


def test_fails():
    assert 1 + 1 == 3


def test_fails_on_a_file_name():
    raise ValueError("no \udcff here")


def test_crashes():
    ctypes.string_at(0)


def test_hangs():
    time.sleep(600)


def test_passes_once():
    RUNS.append(1)
    assert len(RUNS) == 1


@pytest.mark.skip(reason="needs a till")
def test_skipped():
    pass


def test_after_them_all():
    assert not RUNS
