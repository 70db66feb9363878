"""Baselines of a C extension, which is built with one leak and then with two."""

import shutil
import subprocess
import sysconfig

import pytest

from support import ROOT

pytestmark = [
    pytest.mark.stack,
    pytest.mark.full,
    pytest.mark.skipif(not shutil.which("cc"), reason="it needs the system's compiler"),
]


def build_and_sweep(suite, out, flags, baseline=None):
    command = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", *flags, "-o", "_reader.so"]
    subprocess.run([*command, "_reader.c"], cwd=suite.folder, check=True)
    options = ["--budget", 8, *(["--baseline", baseline] if baseline else [])]
    return suite.sweep("check_reader.py", out=out, options=options)[1]


def new_tests(sweep):
    return {test.partition("::")[2] for leak in sweep["leaks"] if leak["new"] for test in leak["tests"]}


@pytest.mark.parametrize("symbols", ["-g", "-s"])
def test_a_leak_in_another_function_behind_the_same_line_is_new(suite, symbols):
    shutil.copytree(suite.folder / "native", suite.folder, dirs_exist_ok=True)

    first = build_and_sweep(
        suite, "first", [symbols, "-O1", "-DLOSE_TABLE"], ROOT / "tests/fixtures/old_sweep"
    )
    second = build_and_sweep(suite, "second", [symbols, "-O2", "-DLOSE_TABLE", "-DLOSE_WORD"], "first")

    assert len(first["leaks"]) == 1
    assert new_tests(first) == set()
    assert new_tests(second) == {"test_word", "test_both"}
