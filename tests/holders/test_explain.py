"""`--explain`: the user's own line, and whether anything points to the memory."""

import pytest

from support import measured

pytestmark = pytest.mark.stack  # memray comes from the index

WORKLOAD = """
import ctypes, functools, json, sqlite3
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
KEPT, HEAD = [], ctypes.c_void_p()

def lost(): libc.malloc(3000)
def address_in_an_int(): KEPT.append(libc.malloc(3000))
def list_from_a_ctypes_object():
    block = libc.malloc(3000)
    ctypes.c_void_p.from_address(block).value, HEAD.value = HEAD.value, block
def deep():
    KEPT.append(functools.reduce(lambda inner, _: [inner], range(40), []))
    KEPT.append(__import__("copy").deepcopy(KEPT.pop()))
DATABASE = sqlite3.connect(":memory:")
DATABASE.execute("create table rows (data)")
def rows_in_sqlite(): DATABASE.execute("insert into rows values (zeroblob(3000))")
"""


def explained(folder, function, *options):
    (folder / "job.py").write_text(WORKLOAD)
    process, (result,) = measured(folder, "check", folder / f"job.py:{function}", "--explain", *options)
    return process.stdout, result


def test_a_proof_ends_the_run_long_before_its_budget(tmp_path):
    output, result = explained(tmp_path, "lost", "--budget", 600)
    assert (result["verdict"], result["series"]["ending"]) == ("leak", "decided")
    assert [(holder["kind"], holder["path"]) for holder in result["holders"]] == [("lost", None)]
    assert result["sites"][0]["own_line"] == "job.py:7"
    assert result["sites"][0]["lost"]
    assert "which nothing points to" in output


@pytest.mark.parametrize("function", ["list_from_a_ctypes_object", "address_in_an_int"])
def test_memory_that_something_points_to_is_never_called_lost(tmp_path, function):
    output, result = explained(tmp_path, function, "--steps", 400)
    assert result["holders"][0]["kind"] == "unknown"
    assert result["sites"][0]["kept_by"] == "python"
    assert "which something still points to" in output
    assert "native code" not in output


@pytest.mark.full
def test_memory_that_only_native_code_points_to_is_held_by_it(tmp_path):
    output, result = explained(tmp_path, "rows_in_sqlite", "--steps", 400)
    # Beside it, sqlite3's list of cursors grows a little until it is pruned.
    assert result["holders"][0]["kind"] == "native"
    assert result["holders"][0]["bytes_per_step"] > 0.9 * result["bytes_per_step"]
    assert result["evidence"] == "trend"
    assert "held by  native code" in output


def test_the_users_line_is_found_however_deep_the_library_goes(tmp_path):
    _, result = explained(tmp_path, "deep", "--steps", 400)
    assert {site["own_line"] for site in result["sites"]} == {"job.py:14"}
    assert all(site["frames"][0]["file"] == "copy.py" for site in result["sites"])


def test_without_it_check_says_that_it_would_help(tmp_path):
    (tmp_path / "job.py").write_text(WORKLOAD)
    process, (result,) = measured(tmp_path, "check", tmp_path / "job.py:lost")
    assert "Add --explain" in process.stdout
    assert result["sites"] is None
