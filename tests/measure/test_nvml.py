"""At the seam to NVIDIA's binding. tests/gpu has the real thing."""

from types import SimpleNamespace

import pynvml
import pytest

from leakbench.measure import nvml


@pytest.fixture
def three_cards(monkeypatch):
    """The container is denied the first."""

    def handle(index):
        if index == 0:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return index

    def processes(card):
        return [SimpleNamespace(pid=7, usedGpuMemory=100 * card), SimpleNamespace(pid=8, usedGpuMemory=None)]

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(nvml, "_card_count", lambda: 3)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", "card {}".format)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda card: SimpleNamespace(free=9 - card))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", processes)


def test_cards_are_summed_and_what_is_unknown_is_not_zero(three_cards):
    assert (nvml.gpu_name(), nvml.free_bytes(), nvml.used_bytes()) == ("card 1", 7, {7: 300})


def test_hidden_cards_are_no_gpu(three_cards, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert nvml.gpu_name() is None
