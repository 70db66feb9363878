"""What other tools say about who holds the memory. `calibrate` runs this file for each of them."""

import asyncio
import inspect
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from itertools import pairwise

STEPS = 300
running: list[object] = []  # so that a chain from a module can reach the workload's variables


def stepper(name: str) -> Callable[[int], None]:
    steps = getattr(import_module("calibration.held"), name)()
    running.append(steps)
    loop = asyncio.new_event_loop()

    def run(count: int) -> None:
        for _ in range(count):
            loop.run_until_complete(anext(steps)) if inspect.isasyncgen(steps) else next(steps)

    run(10)
    return run


def with_objgraph(run: Callable[[int], None]) -> str:
    """As its manual advises: the types that grew, then a chain from a module to one of the new objects."""
    import objgraph

    objgraph.growth()
    run(STEPS)
    grown = [name for name, _, gain in objgraph.growth() if gain >= STEPS / 2]
    if not grown:
        return ""
    chain = objgraph.find_backref_chain(objgraph.by_type(grown[0])[-2], objgraph.is_proper_module)
    names = (objgraph._edge_label(before, after) for before, after in pairwise(chain))
    return f"grew: {grown[0]}; chain: {' '.join(names)}"


def with_memray(run: Callable[[int], None]) -> str:
    import memray

    with tempfile.TemporaryDirectory() as folder:
        with memray.Tracker(f"{folder}/capture", trace_python_allocators=True):
            run(STEPS)
        records = memray.FileReader(f"{folder}/capture").get_leaked_allocation_records()
        largest = max(records, key=lambda record: record.size)
        frames = [frame for frame in largest.stack_trace() if frame[1].endswith("held.py")]
    return f"grew: {frames[0][0]}, line {frames[0][2]}" if frames and largest.size >= 100 * STEPS else ""


if __name__ == "__main__":
    print({"objgraph": with_objgraph, "memray": with_memray}[sys.argv[1]](stepper(sys.argv[2])))
