"""JAX's and CuPy's arrays, in the real libraries and without a card."""

import pytest

from leakbench.catalog import StackSpec
from leakbench.stacks import ensure_stack
from support import FROZEN, measured

pytestmark = pytest.mark.stack
JAX = """
import collections, jax, jax.numpy as jnp
KEPT, RING = [], collections.deque(maxlen=20_000)
add = jax.jit(lambda x: x + 1, donate_argnums=0)
def kept(): KEPT.append(add(jnp.ones((100, 100))).block_until_ready())
def ring(): RING.append(add(jnp.ones((100, 100))).block_until_ready())
def donated(): KEPT.append(old := jnp.ones((100, 100))); add(old).block_until_ready()
"""
# An array over memory that it does not own is the only kind that CuPy can make with no driver.
CUPY = """
import cupy
KEPT = []
def views():
    memory = cupy.cuda.UnownedMemory(2**20 * (1 + len(KEPT)), 2**16, None, 0)
    KEPT.append(cupy.ndarray((64, 256), "f4", cupy.cuda.MemoryPointer(memory, 0))[:4])
"""


def checked(folder, package, source, name):
    python = ensure_stack(StackSpec(python="3.12", pypi=(package,), frozen=FROZEN)).python
    (folder / "job.py").write_text(source)
    return measured(folder, "check", folder / f"job.py:{name}", "--python", python, "--steps", 600)


@pytest.mark.parametrize(
    ("name", "verdict", "buffer_bytes"),
    [
        ("ring", "bounded", 40_000),
        ("kept", "leak", 40_000),
        ("donated", "leak", 0),
    ],
)
@pytest.mark.full
def test_jax_arrays_are_weighed(tmp_path, name, verdict, buffer_bytes):
    process, (result,) = checked(tmp_path, "jax", JAX, name)

    holder = result["holders"][0]
    assert (result["verdict"], holder["entry"]) == (verdict, "jax.Array[100, 100] float32"), process.stdout
    assert 0 < holder["bytes_per_step"] - buffer_bytes < 3000, "the array's own objects take under 3,000 B"
    assert holder["gpu_share"] == 0
    assert "unreadable" not in result["series"]


@pytest.mark.full
def test_cupy_arrays_are_weighed_on_their_device_and_cuda_is_not_initialised(tmp_path):
    process, (result,) = checked(tmp_path, "cupy-cuda13x", CUPY, "views")

    holder = result["holders"][0]
    assert holder["entry"] == "cupy.ndarray[4, 256] float32 on cuda", process.stdout
    assert (holder["view_bytes"], holder["gpu_share"]) == (2**16, pytest.approx(0.99, abs=0.01))
    assert "unreadable" not in result["series"]
