"""At the seam to NVIDIA's binding. tests/gpu has the real thing."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
from msgspec import structs

from gpu.trials import PLANTED_CASES, not_skipped
from leakbench.catalog import function_target, load_case, read_case
from leakbench.measure import nvml
from leakbench.measure.cards import JobCards
from leakbench.measure.tree import Tree
from leakbench.model.judgement import Finding, Judgement, ProcessNames, Rate
from leakbench.model.series import MAIN, Series
from leakbench.model.terms import Cause, Device, Settings, Verdict
from leakbench.runner import run_target, skip_reason
from leakbench.watch import recording

ON_CUDA = {"cuda_allocated": 1}
HOST_PID = 2**30  # what NVML gives in a container


@pytest.fixture
def cards(monkeypatch):
    """Three of one model, the first nearly full. The container is denied a fourth, ahead of them."""
    cards = [
        SimpleNamespace(
            uuid=f"GPU-{letter * 8}", name="H100", free=free, total=9000, used={}, mig=0, sm=(9, 0)
        )
        for letter, free in zip("abc", (10, 6000, 8000), strict=True)
    ]

    def handle(index):
        if index == 0:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return cards[index - 1]

    def processes(card):
        return [SimpleNamespace(pid=pid, usedGpuMemory=used) for pid, used in card.used.items()]

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    monkeypatch.setattr(nvml, "_card_count", lambda: len(cards) + 1)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", lambda card: card.name)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCudaComputeCapability", lambda card: card.sm)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUUID", lambda card: card.uuid)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda card: card)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMigMode", lambda card: [card.mig, card.mig])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", processes)
    return cards


@pytest.fixture
def start():
    """Real processes, since their environment is read from outside. Each ends when its input closes."""
    with ExitStack() as stack:

        def one(**env):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(["sh", "-c", "echo; read _"], env=env, **pipes))
            process.stdout.readline()
            return process.pid

        yield one


def job_of(**pids):
    return JobCards(SimpleNamespace(pid_of=pids.get))


def test_cards_are_summed_and_what_is_unknown_is_not_zero(cards):
    cards[0].used, cards[1].used = {7: 100, 8: None}, {7: 200}
    assert (nvml.gpu_name(), nvml.used_bytes()) == ("H100", {7: 300})


def test_hidden_cards_are_no_gpu(cards, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert nvml.gpu_name() is None


def test_the_time_left_is_on_the_cards_of_the_processes_that_leak(cards):
    cards[0].name = "T4"
    cards[0].used, cards[1].used, cards[2].used = {1: 5}, {2: 5, 3: None}, {4: 5}
    job = job_of(steady=1, one=2, two=3, three=4)
    job.look({"steady": {}, "one": {}, "two": {}, "three": {}})
    assert job.name == "H100, T4"
    assert job.seconds_until_full(["three"], 10) == 800
    assert job.seconds_until_full(["one", "three"], 20) == 600
    assert job.seconds_until_full(["one", "two"], 20) == 300  # they share a card


def test_the_unused_part_of_a_preallocated_pool_is_room_too(cards):
    cards[0].used = {1: 8990}
    job = job_of(rank=1)
    job.look({"rank": {"jax_allocated": 1000, "jax_reserved": 8000}})
    assert (job.seconds_until_full(["rank"], 10), nvml.largest_bytes()) == (701, 9000)


def test_an_idle_context_on_a_full_card_is_no_limit(cards):
    job = job_of(rank=1)
    for used in (100, 200, 300):
        cards[0].used, cards[2].used = {1: 500}, {1: used}
        job.look({"rank": {}})
    cards[0].used = cards[2].used = {}  # it is ending
    job.look({"rank": {}})
    assert job.seconds_until_full(["rank"], 10) == 800


def test_a_slice_does_not_have_its_cards_free_memory(cards):
    cards[1].used, cards[1].mig = {1: 5}, pynvml.NVML_DEVICE_MIG_ENABLE
    job = job_of(rank=1)
    job.look({"rank": {}})
    assert (job.name, job.seconds_until_full(["rank"], 10)) == ("H100", None)


@pytest.mark.parametrize(
    ("visible", "order", "first_model", "ranks", "name", "seconds"),
    [
        ("2", "", "H100", 1, "H100", 800),
        ("1,7,0", "", "H100", 1, "H100", 600),
        ("GPU-bb", "", "T4", 1, "H100", 600),
        ("2", "PCI_BUS_ID", "T4", 1, "H100", 800),
        ("1,2", "", "H100", 2, "H100", 1200),
        ("1,2", "", "H100", 1, "H100", None),
        ("2", "", "T4", 1, None, None),
        ("MIG-aaaa", "", "H100", 1, None, None),
        (None, "", "H100", 3, "H100", None),
        (None, "", "T4", 1, None, None),
    ],
)
def test_in_a_container_the_jobs_own_variable_decides(
    cards, start, monkeypatch, visible, order, first_model, ranks, name, seconds
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")  # leakbench's own
    cards[0].name, cards[0].used = first_model, {HOST_PID: 5}
    env = {"CUDA_DEVICE_ORDER": order} | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    pids = {f"rank {number}": start(**env) for number in range(ranks)}
    job = job_of(**pids)
    job.look(dict.fromkeys(pids, ON_CUDA))
    assert (job.name, job.seconds_until_full(pids, 10)) == (name, seconds)


@pytest.mark.parametrize(("reading", "expected"), [(ON_CUDA, ("H100", 1)), ({"rss": 1}, (None, None))])
def test_the_only_card_is_the_jobs_if_it_uses_one(cards, start, reading, expected):
    del cards[1:]
    job = job_of(main=start())
    job.look({"main": reading})
    assert (job.name, job.seconds_until_full(["main"], 10)) == expected


@pytest.mark.parametrize(("listed", "expected"), [(True, ("A100", 800)), (False, (None, None))])
def test_watch_reports_the_jobs_card(cards, start, monkeypatch, listed, expected):
    pid = start()
    cards[2].name, cards[2].used = "A100", {pid if listed else HOST_PID: 5}
    leak = Finding(
        verdict=Verdict.LEAK,
        cause=Cause.CUDA,
        signal="cuda_driver",
        processes=ProcessNames({MAIN: None}),
        rate=Rate(10, 9, 11),
    )
    unknown = dict.fromkeys(field.name for field in structs.fields(Judgement) if field.required)
    said = {"verdict": Verdict.LEAK, "findings": (leak,), "growth": Rate(11, 10, 12)}
    monkeypatch.setattr(recording.Recording, "_judge", lambda self: Judgement(**unknown | said))
    results = []
    watching = recording.Recording(Series(), results.append)
    watching.begin(Tree(None, pid), lambda *_, **__: {}, None)

    watching.sample(shutting_down=False)

    assert [(result.environment.gpu, result.seconds_left) for result in results] == [expected]


def test_check_names_the_card_that_the_workload_used(cards, tmp_path):
    class OfTheWorkload(dict):
        def items(self):
            return [(int(file.stem), 5) for file in tmp_path.glob("*.pid")]

    cards[2].name, cards[2].used = "A100", OfTheWorkload()
    (tmp_path / "work.py").write_text(
        f"import os\nopen(f'{tmp_path}/{{os.getpid()}}.pid', 'w').close()\ndef step(): pass\n"
    )
    result = run_target(function_target(f"{tmp_path}/work.py:step", Device.CUDA), Settings(steps=50))
    assert result.environment.gpu == "A100"


def original_on(device):
    return load_case("amp_o1_cpu_copy").target("original_amp_off", device=device)


def test_a_card_without_kernels_is_skipped_before_any_download(cards, tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    result = run_target(read_case(PLANTED_CASES / "no_kernels").target("reported", device=Device.CUDA))
    assert not result.failed
    assert not_skipped({"reason": result.reason}) == []
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("sm", "fits"), [((3, 0), False), ((3, 5), True), ((7, 5), True), ((8, 0), False), ((12, 0), False)]
)
def test_the_stack_of_the_apex_report_runs_up_to_turing(cards, sm, fits):
    for card in cards:
        card.sm = sm
    reason = skip_reason(original_on(Device.CUDA))
    assert (reason is None) == fits
    assert fits or f"no kernels for the H100, whose compute capability is {sm[0]}.{sm[1]}." in reason


def test_only_the_cards_that_the_workload_may_get_count(cards, monkeypatch):
    cards[1].name, cards[1].sm = "T4", (7, 5)

    def reason_with(visible):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return skip_reason(original_on(Device.CUDA))

    assert "no kernels for the H100" in reason_with(cards[0].uuid)
    assert reason_with(cards[1].uuid) is None
    assert reason_with("0") is None  # among different models, a number does not tell which card it is


def test_kernels_do_not_stop_the_cpu_another_interpreter_or_a_card_that_does_not_say(cards, monkeypatch):
    def refuse(card):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    assert skip_reason(original_on(Device.CPU)) is None
    assert skip_reason(original_on(Device.CUDA), Settings(python=Path(sys.executable))) is None
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCudaComputeCapability", refuse)
    assert skip_reason(original_on(Device.CUDA)) is None
