"""`leakbench.holders()`, in a script and in a real kernel."""

import json
import os
import sys
from textwrap import dedent

import pytest
from jupyter_client.manager import KernelManager

from leakbench.units import MIB
from support import run

_REPORT = """
import dataclasses, json, leakbench
print(json.dumps([dataclasses.asdict(held) for held in leakbench.holders()]))
"""


def holders_in(script):
    process = run(sys.executable, "-c", dedent(script) + _REPORT)
    assert process.stderr == ""
    assert "secret" not in process.stdout, "a key or a value of the process's was shown"
    return {held["path"]: held for held in json.loads(process.stdout)}


def test_paths_go_from_the_users_variables_to_the_bytes():
    held = holders_in("""
    import numpy as np, pyarrow as pa, zlib
    class Trainer:
        def __init__(self):
            self.name, self.history = "run", {f"secret {n}": np.ones(2**17) for n in range(40)}
        def __len__(self): raise SystemExit("the process's own code ran")
        __sizeof__ = __repr__ = __len__
    trainer = Trainer()
    alias = [trainer]
    views = [np.ones(2**20)[:1] for _ in range(3)]
    table = pa.table({"a": pa.array(range(2**21))})
    compressors = [zlib.compressobj() for _ in range(40)]
    """)
    assert list(held)[:4] == [
        f"__main__.{name}" for name in ("trainer.history", "views", "table", "compressors")
    ]
    assert held["__main__.trainer.history"]["size_bytes"] == pytest.approx(40 * MIB, rel=0.01)
    assert held["__main__.trainer.history"]["entries"] == 40
    assert held["__main__.views"]["size_bytes"] == pytest.approx(24 * MIB, rel=0.01)
    assert held["__main__.table"]["size_bytes"] == pytest.approx(16 * MIB, rel=0.05)
    assert "__main__.alias" not in held


def test_native_buffers_count_towards_their_owner():
    held = holders_in("import bz2; compressors = [bz2.BZ2Compressor(9) for _ in range(5)]")
    # bzip2's manual gives 7,600 kB for each.
    assert held["__main__.compressors"]["size_bytes"] == pytest.approx(5 * 7_600_000, rel=0.05)


@pytest.mark.parametrize("rows", [300_000, pytest.param(2_500_000, marks=pytest.mark.full)])
def test_very_many_objects_are_weighed_from_a_sample(rows):
    held = holders_in(f"rows = [[n + 0.5, n + 1000, str(n).zfill(50)] for n in range({rows})]")
    row_bytes = 8 + 80 + 24 + 28 + 99  # its slot, the list, and the three values
    assert held["__main__.rows"]["size_bytes"] == pytest.approx(rows * row_bytes, rel=0.15)


@pytest.fixture
def kernel(tmp_path):
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"), connection_file=str(tmp_path / "k.json"))
    manager.start_kernel(env=os.environ | {"IPYTHONDIR": str(tmp_path)}, cwd=tmp_path)
    client = manager.client()
    client.start_channels()

    def run_cell(code):
        """Returns the forms of the cell's result."""
        forms = {}
        client.execute_interactive(
            code, output_hook=lambda sent: forms.update(sent["content"].get("data", {}))
        )
        return forms

    try:
        client.wait_for_ready()
        yield run_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_notebook_gets_a_table_with_out_the_last_traceback_and_the_cells(kernel):
    kernel("import leakbench, numpy as np\nkept = np.ones(2**20)  # <b>bold</b>")
    for _ in range(5):
        kernel("np.ones(2**19)")
    kernel("np.ones(2**21)")
    kernel("def train():\n    big = np.ones(2**23)\n    password = 'hunter2hunter2'\n    1 / 0\ntrain()")
    forms = kernel("found = leakbench.holders()\nfound")
    listed = kernel("[(held.path, held.cell, held.size_bytes >> 20) for held in found[:3]]")["text/plain"]
    assert eval(listed) == [
        ("sys.last_traceback", "In[8]", 64),
        ("__main__.Out", "In[7]", 36),
        ("__main__.kept", "In[1]", 8),
    ]
    assert "big in train() -> ndarray[8388608] float64" in forms["text/plain"]
    assert "In[7]: np.ones(2**21)" in forms["text/html"]
    assert "&lt;b&gt;bold" in forms["text/html"]
    assert "hunter2" not in str(forms)

    kernel("Out.clear()\nnp.ones(2**24)")
    assert kernel("Out.clear()\nleakbench.holders()[0].path")["text/plain"] == "'__main__._'"


@pytest.mark.stack  # for memray
@pytest.mark.full
def test_check_names_a_line_by_its_cell(kernel):
    kernel("import leakbench\nhistory = []")
    kernel("def step():\n    history.append(bytearray(5000))")
    shown = kernel("leakbench.check(step, quick=True, explain=True)")["text/plain"]
    assert "step (In[2]:2): history.append(bytearray(5000))" in shown
