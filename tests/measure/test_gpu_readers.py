"""The readers of GPU memory, at the seams that PyTorch, JAX and CuPy document. No card is used."""

import importlib
import marshal
import sys
from types import SimpleNamespace

import pytest
from msgspec import structs

from leakbench.measure.containment import INSIDE
from leakbench.model.pools import POOLS
from leakbench.units import GIB, MIB


@pytest.fixture
def inside(monkeypatch):
    monkeypatch.syspath_prepend(INSIDE)
    return importlib.import_module


@pytest.fixture
def read_cuda(inside, monkeypatch):
    """What the agent reads of the GPU's pools, with `cuda` in the place of torch.cuda."""
    memory = inside("leakbench_agent.readers.memory")
    memory.configure([structs.asdict(pool) for pool in POOLS if pool.module == "torch.cuda"])

    def read(cuda, wait=True):
        monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
        reply = memory.read(passive=not wait)
        assert reply["unreadable"] == {}
        return reply["counters"]

    return read


class TwoCards:
    """Behaves as PyTorch documents. The second card is unused, and a kernel on the first is still running."""

    def __init__(self, initialised=True, **more):
        self.initialised, self.contexts, self.allocated = initialised, set(), 2048
        vars(self).update(more)

    def is_initialized(self):
        return self.initialised

    def device_count(self):
        return 2

    def memory_reserved(self, card):
        self.initialised = True
        return [2 * MIB, 0][card]

    def memory_allocated(self, card):
        return [self.allocated, 0][card]

    def synchronize(self, card):
        self.contexts.add(card)
        self.allocated = 512


def test_work_in_flight_is_waited_for_and_no_context_is_made_on_an_unused_card(read_cuda):
    cuda = TwoCards()
    assert read_cuda(cuda, wait=False)["cuda_allocated"] == 2048
    assert read_cuda(cuda) == {"cuda_allocated": 512, "cuda_reserved": 2 * MIB}
    assert cuda.contexts == {0}


@pytest.mark.parametrize("started", [True, False])
def test_the_counters_of_pytorch_1_3_are_read_under_their_old_names(read_cuda, started):
    new = TwoCards()
    same = {name: getattr(new, name) for name in ("device_count", "memory_allocated", "synchronize")}
    old = SimpleNamespace(_initialized=started, memory_cached=new.memory_reserved, **same)
    assert read_cuda(old) == ({"cuda_allocated": 512, "cuda_reserved": 2 * MIB} if started else {})


def test_cuda_is_never_initialised_on_a_workloads_behalf(read_cuda):
    cuda = TwoCards(initialised=False)
    assert read_cuda(cuda) == {}
    assert not cuda.initialised
    assert read_cuda(None) == {}


@pytest.mark.parametrize(
    "statistics",
    [
        {"allocated_bytes.current": 1, "reserved_bytes.current": 4},
        {"active_bytes.current": 1, "allocated_bytes.current": 4},
    ],
)
def test_pinned_memory_under_both_sets_of_names(read_cuda, statistics):
    reading = read_cuda(TwoCards(host_memory_stats=lambda: statistics))
    assert (reading["pinned"], reading["pinned_reserved"]) == (1, 4)


def test_a_live_count_that_pytorch_never_lowers_is_no_leak(read_cuda):
    statistics = {"active_bytes.current": 1000, "allocated_bytes.current": 4}
    assert read_cuda(TwoCards(host_memory_stats=lambda: statistics))["pinned"] == 4


def jax_with(*statistics, arrays=()):
    cards = [SimpleNamespace(memory_stats=lambda figures=figures: figures) for figures in statistics]
    client = SimpleNamespace(platform="gpu", local_devices=lambda: cards, live_arrays=lambda: arrays)
    return SimpleNamespace(_backends={"cpu": SimpleNamespace(platform="cpu"), "cuda": client})


@pytest.mark.parametrize(
    ("statistics", "sizes"),
    [
        ([{"bytes_in_use": 1, "pool_bytes": GIB}, {"bytes_in_use": 2, "pool_bytes": GIB}], [3, 2 * GIB]),
        ([{"bytes_in_use": 5}], [5, 5]),
        ([None], []),
    ],
    ids=["two pools", "an allocator that does not give its pool", "no pool"],
)
def test_jax_is_read_inside_its_pool(inside, statistics, sizes):
    assert (
        list(inside("leakbench_agent.readers.allocators").read_jax(jax_with(*statistics)).values()) == sizes
    )


def test_a_donated_jax_array_is_not_waited_for(inside):
    waited = []
    donated = SimpleNamespace(is_deleted=lambda: True)
    running = SimpleNamespace(is_deleted=bool, is_ready=bool, block_until_ready=lambda: waited.append(1))
    inside("leakbench_agent.readers.allocators").wait_for_jax(jax_with(arrays=[donated, running]))
    assert waited == [1]


class CupyCard:
    def used_bytes(self):
        return 512

    def total_bytes(self):
        return MIB


class CupyPool:
    __slots__ = ("pools",)

    def malloc(self):
        pass


@pytest.mark.parametrize("made", [tuple, lambda cards: dict(enumerate(cards))], ids=["CuPy 14", "CuPy 13"])
def test_each_card_of_cupys_default_pool_and_of_ones_own_counts_once(inside, made):
    default, own = CupyPool(), CupyPool()
    default.pools, own.pools = made([CupyCard(), CupyCard()]), made([CupyCard()])
    for in_use, cards in ((default, 2), (own, 3)):
        memory = SimpleNamespace(SingleDeviceMemoryPool=CupyCard)
        cuda = SimpleNamespace(get_allocator=lambda pool=in_use: pool.malloc, memory=memory)
        reading = inside("leakbench_agent.readers.allocators").read_cupy(
            SimpleNamespace(cuda=cuda, get_default_memory_pool=lambda: default)
        )
        assert reading == {"cupy_allocated": 512 * cards, "cupy_reserved": MIB * cards}


class TorchMemory:
    """torch.cuda.memory, with the snapshot that its docstring describes."""

    def __init__(self, monkeypatch, recording=False):
        self.recording, self.blocks = recording, []
        monkeypatch.setitem(
            sys.modules, "torch.cuda", SimpleNamespace(is_initialized=lambda: True, memory=self)
        )
        native = SimpleNamespace(_cuda_isHistoryEnabled=lambda: self.recording)
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(_C=native))

    def _record_memory_history(self, enabled, context="all", stacks="all"):
        self.recording = enabled is not None

    def _snapshot(self):
        return {"segments": [{"address": 4096, "blocks": self.blocks}]}

    def allocate(self, line, size=512, state="active_allocated"):
        frames = [{"filename": "??", "name": "malloc", "line": 0}]
        frames += [{"filename": "/job/train.py", "name": "step", "line": line}]
        self.blocks.append({"size": size, "state": state, "frames": frames * self.recording})


def test_the_history_gives_what_each_line_has_in_use_at_each_mark(inside, monkeypatch):
    memory, history = TorchMemory(monkeypatch), inside("leakbench_agent.trace.gpu_history").History()
    memory.allocate(line=1)
    history.begin()
    for _ in range(3):
        memory.allocate(line=7)
        memory.allocate(line=8, state="inactive")
        history.mark()
    history.end()
    site = {"python": (("step", "/job/train.py", 7),), "native": [], "sizes": [512, 1024, 1536], "gpu": True}
    assert history.sites() == [site]
    assert not memory.recording


def test_in_a_running_job_survivors_are_dated_and_its_history_stays_on(inside, monkeypatch, tmp_path):
    memory, history = (
        TorchMemory(monkeypatch, recording=True),
        inside("leakbench_agent.trace.gpu_history").History(),
    )
    history.begin()
    for second in (1, 2, 3):
        monkeypatch.setattr(
            inside("leakbench_agent.trace.gpu_history"), "time", SimpleNamespace(time=lambda now=second: now)
        )
        memory.allocate(line=7)
        memory.allocate(line=8)
        history.glance()
        memory.blocks[-1]["state"] = "inactive"
    history.glance()
    history.end()
    (tmp_path / "listed").write_bytes(marshal.dumps(history.survivors()))
    (site,) = inside("leakbench_capture").survivors_on_gpu(tmp_path / "listed", [1500, 2500, 3500])
    assert site["python"][0][2] == 7
    assert site["sizes"] == [512, 1024, 1536]
    assert memory.recording


def test_a_backend_with_no_history_says_why(inside, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("cudaMallocAsync does not yet support recordHistory. If you need it, ...")

    TorchMemory(monkeypatch)._record_memory_history = refuse
    history = inside("leakbench_agent.trace.gpu_history").History()
    history.begin()
    history.mark()
    assert (history.failure, history.sites()) == ("cudaMallocAsync does not yet support recordHistory", [])


def test_a_fork_leaves_its_parents_jax_alone(inside, monkeypatch):
    memory = inside("leakbench_agent.readers.memory")
    memory.configure([structs.asdict(pool) for pool in POOLS if pool.label == "JAX"])
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", jax_with({"bytes_in_use": 5}))
    monkeypatch.setattr(memory, "_inherited", set())
    before = memory.read()["counters"]
    memory.after_fork(collects=False)
    assert (before["jax_allocated"], memory.read()["counters"]) == (5, {})
