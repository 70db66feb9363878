"""A stack's bytecode must be valid, or each measurement compiles torch again where none can be written."""

import os
import py_compile
import subprocess
import sys

import pytest

from leakbench.stacks.builder.commands import compile_bytecode


@pytest.mark.parametrize(
    ("later_s", "text"), [(0, "x = 1"), (1, "x = 1"), (1, "x = 22"), (3600, "x = 2"), (None, "x = 1")]
)
def test_python_uses_the_bytecode_and_it_is_that_of_the_source(tmp_path, monkeypatch, later_s, text):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    source = tmp_path / "lib" / "shipped.py"
    source.parent.mkdir()
    source.write_text("x = 1")
    if later_s is not None:
        py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
        packed_s = int(source.stat().st_mtime)
        source.write_text(text)
        os.utime(source, (packed_s, packed_s + later_s))

    compile_bytecode(sys.executable, source.parent)

    command = [sys.executable, "-BvS", "-c", "import shipped; print('x =', shipped.x)"]
    done = subprocess.run(command, cwd=source.parent, capture_output=True, text=True)
    assert done.stdout.strip() == text
    assert f"code object from {source}" not in done.stderr
    assert f"matches {source}" in done.stderr
