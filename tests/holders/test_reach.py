"""A census finds containers wherever they are kept, and says where it did not look."""

import pytest

from holders.censuses import STEPS, VERSIONS, by_path, counted, gained
from leakbench.model.series import MAIN, CensusGap

CONTEXTS = """
import asyncio, contextvars, queue, threading
in_main, in_thread, in_tasks, replaced = (contextvars.ContextVar("secret") for _ in range(4))
in_main.set([])
replaced.set(())
orders = queue.Queue()
def serve():
    in_thread.set({"secret key": []})
    while orders.get():
        in_thread.get()["secret key"].append(bytes(1000))
        orders.task_done()
threading.Thread(target=serve, daemon=True).start()
async def handle():
    in_tasks.set([])
    while True:
        in_tasks.get().append(bytes(1000))
        await asyncio.sleep(0)
loop = asyncio.new_event_loop()
for _ in range(2):
    loop.create_task(handle())
def step():
    in_main.get().append(bytes(1000))
    replaced.set((*replaced.get(), bytes(1000)))
    orders.put(True)
    orders.join()
    loop.call_soon(loop.stop)
    loop.run_forever()
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_the_values_of_context_variables_are_counted_in_every_thread_and_task(tmp_path, version):
    series = counted(tmp_path, CONTEXTS, version)

    assert {path: gained(container) for path, container in by_path(series).items()} == {
        "job.in_main.get()": STEPS,
        "job.replaced.get()": STEPS,
        "job.in_thread.get()[...]": STEPS,
        "job.in_tasks.get()": 2 * STEPS,
    }
    assert {container.package for container in series.containers} == {None}
    assert min(container.entry_bytes for container in series.containers) >= 1000
    assert series.census_gaps == {}


def test_a_chain_that_hangs_from_a_context_variable_is_counted(tmp_path):
    job = """
        import contextvars
        current = contextvars.ContextVar("current", default=None)
        class Span:
            def __init__(self, parent): self.parent, self.data = parent, bytes(1000)
        def step(): current.set(Span(current.get()))
    """
    chain = by_path(counted(tmp_path, job))["job.current.get()"]

    assert chain.type == "linked chain"
    assert gained(chain) == STEPS


def test_a_list_of_contexts_is_charged_with_their_values(tmp_path):
    job = """
        import contextvars
        request, saved = contextvars.ContextVar("request"), []
        def step():
            request.set(bytes(5000))
            saved.append(contextvars.copy_context())
    """
    containers = by_path(counted(tmp_path, job))

    assert list(containers) == ["job.saved"]
    assert containers["job.saved"].entry_bytes >= 5000


OLD_ENTRIES = """
import collections
class User:
    def __init__(self): self.clicks = []
profiles = {f"secret {number}": [] for number in range(60_000)}
users = [User() for _ in range(3000)]
recent = collections.deque(([] for _ in range(3000)), maxlen=10_000)
def step():
    profiles["secret 7"].append(bytes(1000))
    users.append(User())
    users[5].clicks.append(bytes(1000))
    recent.append([])
    recent[0].append(bytes(1000))
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_lists_in_the_old_entries_of_large_containers_are_counted(tmp_path, version):
    series = counted(tmp_path, OLD_ENTRIES, version)

    for path in ("job.profiles[...]", "job.users[5].clicks", "job.recent[...]"):
        container = by_path(series)[path]
        assert gained(container) == STEPS
        assert container.entry_bytes >= 1000
        assert container.limit is None
    assert series.census_gaps == {}


ARRAYS = """
import numpy
class Nosy(numpy.ndarray):
    def tell(self, *_): open("ran", "w").close()
grid = numpy.empty((4, 4), object)
for place in numpy.ndindex(4, 4):
    grid[place] = []
records = numpy.zeros(3, [("action", "i1"), ("inner", [("seen", "O", (2,))])])
records["inner"]["seen"][1, 1] = []
hidden = numpy.array([None, {"secret": []}]).view(Nosy)
Nosy.__array_finalize__ = Nosy.__getitem__ = Nosy.__len__ = Nosy.view = Nosy.tell
replay = numpy.zeros(5000, [("action", "i4"), ("observation", "O")])
column, batches, taken = numpy.empty(0, object), [], 0
def step():
    global column, taken
    grid[taken % 4, 1].append(bytes(1000))
    records["inner"]["seen"][1, 1].append(bytes(1000))
    numpy.ndarray.item(hidden, 1)["secret"].append(bytes(1000))
    replay["observation"][taken] = bytes(1000)
    column = numpy.append(column, numpy.array([bytes(1000)], object))
    batches.append(numpy.array([bytes(500), bytes(500)], object))
    taken += 1
"""


def test_objects_in_numpy_arrays_are_counted_and_weighed(tmp_path):
    pytest.importorskip("numpy")
    found = by_path(counted(tmp_path, ARRAYS))
    # A new batch may have the address of an earlier column, and so look changed itself.
    containers = {path: found[path] for path in found if not path.startswith("job.batches[")}

    assert {path: container.limit for path, container in containers.items()} == {
        "job.grid[...]": None,
        "job.records[...]": None,
        "job.hidden[...][...]": None,
        "job.replay": 5000,
        "job.column": None,
        "job.batches": None,
    }
    for container in containers.values():
        assert gained(container) == STEPS, container.path
        assert 1000 <= container.entry_bytes < 1400, container.path
        assert container.package is None, container.path
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("job", "gap"),
    [
        (
            "from leakbench_agent.census import counting; counting._OLDER_BUDGET = 1000\n"
            "data = list(range(60_000))\ndef step(): pass",
            CensusGap.OLD_ENTRIES,
        ),
        (
            "from leakbench_agent.census import counting; counting._WALKING_S = 0\ndef step(): pass",
            CensusGap.TIME,
        ),
        ("nest = []\nfor _ in range(100): nest = [nest]\ndef step(): pass", CensusGap.DEPTH),
        (
            "names = [f'list_{number}' for number in range(30)]\n"
            "globals().update((name, []) for name in names)\n"
            "def step():\n    for name in names: globals()[name].append(0)",
            CensusGap.CROWD,
        ),
    ],
    ids=["old entries", "time", "depth", "crowd"],
)
def test_a_census_that_could_not_look_everywhere_says_so(tmp_path, job, gap):
    assert counted(tmp_path, job).census_gaps == {MAIN: [gap]}


def test_many_lists_on_one_path_leave_no_gap(tmp_path):
    job = "lists = [[] for _ in range(500)]\ndef step():\n    for entries in lists: entries.append(0)"
    series = counted(tmp_path, job)

    assert gained(by_path(series)["job.lists[...]"]) == 500 * STEPS
    assert series.census_gaps == {}


def test_a_crowd_of_containers_is_given_up_if_they_only_become_more(tmp_path):
    job = """
        import collections
        rows, users = [[]], collections.deque([[]])
        def step():
            if len(rows) < 2000:  # which is until after the first census
                rows[0].append(0)
            rows.extend([] for _ in range(50))
            users[0].append(0)
            users.extend([] for _ in range(50))
    """
    paths = by_path(counted(tmp_path, job, censuses=4))

    assert set(paths) == {"job.rows", "job.users", "job.users[...]"}


def test_the_key_of_a_cache_is_described_by_the_instance_in_it(tmp_path):
    job = """
        import functools
        class Model:
            def __init__(self): self.layers = [bytes(100) for _ in range(20)]
            @functools.lru_cache(None)
            def predict(self, number): return number
        def step(): Model().predict(1)
    """
    assert by_path(counted(tmp_path, job))["job.Model.predict"].entry == "tuple (the key) -> Model"


LIBRARIES = {
    "pools": """
        class Pool:
            def __init__(self): self.blocks = []
    """,
    "words": """
        import pools
        class Vocabulary:
            def __init__(self): self._pool = pools.Pool()
            def add(self): self._pool.blocks.append(bytes(1000))
        class Language:
            def __init__(self): self.vocabulary, self.scratch = Vocabulary(), pools.Pool()
    """,
}


def test_a_container_in_another_packages_object_is_named_by_the_object_that_the_user_has(tmp_path):
    job = """
        import pools, words
        language, own = words.Language(), pools.Pool()
        def step():
            language.vocabulary.add()
            language.scratch.blocks.append(bytes(1000))
            own.blocks.append(bytes(1000))
    """
    series = counted(tmp_path, job, packages=LIBRARIES)

    assert {
        container.path: (container.package, container.part_of, container.used_by)
        for container in series.containers
    } == {
        "job.language.vocabulary._pool.blocks": ("words", "Vocabulary", None),
        "job.language.scratch.blocks": ("pools", "Pool", "words"),
        "job.own.blocks": ("pools", "Pool", None),
    }


OBJECTS_OF_C_TYPES = """
import hashlib, zlib
class Borrows:
    upper = str.upper
hashes, streams, plain = [], [], []
def step():
    hashes.append(hashlib.sha256())
    streams.append(zlib.decompressobj())
    plain.append(Borrows())
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_objects_of_a_c_type_that_only_a_function_makes_may_own_native_memory(tmp_path, version):
    containers = by_path(counted(tmp_path, OBJECTS_OF_C_TYPES, version))

    assert {path: "native" in container.traits for path, container in containers.items()} == {
        "job.hashes": True,
        "job.streams": True,
        "job.plain": False,
    }


def test_a_container_that_was_found_through_a_method_is_counted_between_its_calls(tmp_path):
    job = """
    import threading
    class Model:
        def validate(self, may_return):
            while not may_return.wait(0.01):
                pass
    deep = [[[[Model()]]]]
    deep[0][0][0][0].outputs = []
    may_return = threading.Event()
    validation = threading.Thread(target=deep[0][0][0][0].validate, args=(may_return,))
    validation.start()
    def step():
        outputs = deep[0][0][0][0].outputs
        outputs.append(bytes(1000))
        if len(outputs) == 70:
            may_return.set(), validation.join()
    """
    container = by_path(counted(tmp_path, job))["self.outputs"]
    assert [count.entries for count in container.counts] == [30, 60, 90]
