"""Runs in the current interpreter, which must have a CUDA build of torch. It builds no stack."""

import sys
from importlib.util import find_spec

import pytest

from calibration.scoring import mistakes
from gpu import planted_cuda
from leakbench.catalog import load_cases
from leakbench.measure.nvml import gpu_name
from leakbench.terms import Device
from support import measured

pytestmark = pytest.mark.gpu
VARIANTS = [
    (case, variant)
    for case in load_cases()[0]
    for variant in case.spec.variants
    if Device.CUDA in case.devices(variant)
]


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    if not gpu_name() or not find_spec("torch"):
        pytest.fail("These tests need an NVIDIA GPU, and an interpreter with torch: make test-gpu PYTHON=...")


@pytest.mark.parametrize("name", planted_cuda.TRUTHS)
def test_planted_truth(name, tmp_path):
    process, (result,) = measured(tmp_path, "check", f"{planted_cuda.__file__}:{name}", "--device", "cuda")
    print(process.stdout)
    if "driver" in name and result["judgement"] and "cuda_driver" in result["judgement"]["unavailable"]:
        pytest.skip("NVML does not know this container's process ids")
    assert mistakes(planted_cuda.TRUTHS[name], result) == []


def test_a_cpu_run_sees_no_gpu(tmp_path):
    _, (result,) = measured(tmp_path, "check", f"{planted_cuda.__file__}:sees_no_gpu")
    assert (result["verdict"], result["reason"]) == ("flat", None)


@pytest.mark.parametrize(("case", "variant"), VARIANTS, ids=lambda value: getattr(value, "name", value))
def test_cuda_variant_meets_its_expectation(case, variant, tmp_path):
    arguments = "run", f"{case.name}:{variant}", "--device", "cuda", "--python", sys.executable
    process, (result,) = measured(tmp_path, *arguments)
    print(process.stdout)
    if result["status"] == "skipped" or "ModuleNotFoundError" in (result["reason"] or ""):
        pytest.skip(result["reason"])
    assert process.returncode == 0
