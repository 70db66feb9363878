"""Says what holds the memory of the process at this moment, largest first. It runs in a copy of the process.

A census needs two counts, and finds what grows. An inventory needs one, and finds what is large. Memory that
several variables lead to goes to the first of them: the user's own, then `Out` and the last traceback, and
only then those of libraries.
"""

from __future__ import annotations

import os
import sys
from functools import partial
from time import monotonic, process_time

from leakbench_agent import OUR_FOLDER, notebook, raw_files
from leakbench_agent.census import objects, paths
from leakbench_agent.census.holdings import Holdings
from leakbench_agent.census.native import NativeMemory
from leakbench_agent.census.objects import identity, kind_of, namespace
from leakbench_agent.process_copy import in_a_copy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PATIENCE_S = 20
_WALKING_S = 10  # of CPU time
_WALKING_WHILE_HELD_S = 2  # by the clock, since the job stands still meanwhile
_MOST_HOLDERS = 12
# A holder is named if it has this share of all that was weighed, and this many bytes.
_LEAST_SHARE, _LEAST_BYTES = 0.005, 256 * 1024
# A path goes on into a container if one entry has this share of it.
_MAIN_ENTRY_SHARE = 0.8
# A library's private attributes are shown only on the way to a container of this many entries.
_FEWEST_PRIVATE_ENTRIES = 32
_MOSTLY_FOUND_SHARE = 0.8
_DEEPEST = 24
_MOST_FRAMES = 128


def take(
    folder: str, allowance_bytes: int | None, holds_job: bool, after_error: bool = False, waits: bool = True
) -> int:
    """Returns the pid that names the reply file.

    With `after_error`, the variables in the last traceback count as those of functions that still run.
    """
    reply_file = os.path.join(folder, f"{os.getpid()}.reply")
    inventory = partial(_inventory, holds_job, after_error)
    in_a_copy(inventory, reply_file, PATIENCE_S, allowance_bytes, holds_job, waits)
    return os.getpid()


def _inventory(holds_job: bool, after_error: bool) -> dict[str, Any]:
    clock = monotonic if holds_job else process_time
    deadline = clock() + (_WALKING_WHILE_HELD_S if holds_job else _WALKING_S)
    _kept_until_the_end = objects.switch_off_overrides()
    roots = [root for same_name in paths.roots().values() for root in same_name]
    failed_frames = _frames_of_the_last_error() if after_error else []
    roots = [frame for frame, _ in failed_frames if frame.f_locals is not frame.f_globals] + roots
    elsewhere = {*map(identity, paths.our_own()), *(identity(namespace(root)) for root in roots)}
    holdings = Holdings(elsewhere, lambda: clock() > deadline, NativeMemory())
    nodes = list(map(holdings.add_root, roots))
    *turns, of_libraries = _turns(holdings, nodes)
    for turn in turns:
        holdings.spread(turn)
    # Libraries' modules take the longest to walk, and are passed over if there is little left to find.
    if sum(holdings.sizes) - sum(holdings.on_gpu.values()) < _MOSTLY_FOUND_SHARE * _anonymous_bytes():
        holdings.spread(of_libraries)
    holdings.add_up()

    total_bytes = sum(holdings.sizes[node] for node in nodes)
    least_bytes = max(_LEAST_BYTES, _LEAST_SHARE * total_bytes)
    chosen = [
        holder
        for node in nodes
        if holdings.sizes[node] >= least_bytes
        for holder in _holders_below(holdings, node, least_bytes)
    ]
    return {
        "holders": _merged([_describe(holdings, node) for node in chosen])[:_MOST_HOLDERS],
        "weighed_bytes": int(total_bytes),
        "is_complete": holdings.is_complete,
        "stack": [_place(frame, line) for frame, line in failed_frames] or _running_stack(),
        "search_path": [os.path.abspath(folder) for folder in sys.path if type(folder) is str],
        "cells": notebook.cells(),
    }


def _turns(holdings: Holdings, roots: list[int]) -> list[list[tuple[int, list[Any]]]]:
    """The variables of each root, in the order in which they get to claim memory."""
    own: list[tuple[int, list[Any]]] = []
    results: list[tuple[int, list[Any]]] = []
    leftovers: list[tuple[int, list[Any]]] = []
    in_functions: list[tuple[int, list[Any]]] = []
    rest: list[tuple[int, list[Any]]] = []
    outputs = notebook.outputs()
    for node in roots:
        root = holdings.objects[node]
        variables = dict(namespace(root) or paths.named(root))
        if root is sys:
            leftovers.append((node, [variables.get("last_traceback")]))
        elif root is sys.modules.get("builtins"):
            leftovers.append((node, [variables.get("_")]))
        if paths.package_of_root(root) is not None:
            (in_functions if type(root) is paths.FRAME else rest).append((node, list(variables.values())))
        elif outputs is not None and variables.get("_oh") is outputs:
            results.append((node, [outputs]))
            leftovers.append((node, [variables.get(name) for name in ("_", "__", "___")]))
            rest.append((node, list(variables.values())))
            users = [name for name in variables if type(name) is str and not notebook.is_ipythons(name)]
            own.append((node, [variables[name] for name in users if variables[name] is not outputs]))
        else:
            own.append((node, list(variables.values())))
    # A caller comes before the functions that it has lent its data to, as those end sooner.
    own_frames = [variables for variables in own if type(holdings.objects[variables[0]]) is paths.FRAME]
    own_modules = [variables for variables in own if type(holdings.objects[variables[0]]) is not paths.FRAME]

    def outermost_first(frames: list[tuple[int, list[Any]]]) -> list[list[tuple[int, list[Any]]]]:
        return [[frame] for frame in sorted(frames, key=lambda frame: _depth_of(holdings.objects[frame[0]]))]

    return [
        own_modules,
        *outermost_first(own_frames),
        results,
        leftovers,
        *outermost_first(in_functions),
        rest,
    ]


def _depth_of(frame: Any) -> int:
    depth = 0
    while frame.f_back is not None:
        frame, depth = frame.f_back, depth + 1
    return depth


def _anonymous_bytes() -> int:
    _, resident, shared = map(int, raw_files.read("/proc/self/statm").split()[:3])
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


def _holders_below(holdings: Holdings, node: int, least_bytes: float, depth: int = 0) -> list[int]:
    """The nodes at or below this one that a user would name as holding its bytes."""
    member = holdings.objects[node]
    heavy = [child for child in holdings.children(node) if holdings.sizes[child] >= least_bytes]
    heavy_bytes = sum(holdings.sizes[child] for child in heavy)
    if depth > 0:
        is_an_end = kind_of(member).tensor or kind_of(member).array or depth >= _DEEPEST
        is_ipythons = member is notebook.outputs() or member is vars(sys).get("last_traceback")
        if is_an_end or is_ipythons or heavy_bytes < holdings.sizes[node] / 2:
            return [node]
    if depth > 0 and holdings.is_a_container(node):
        if holdings.sizes[heavy[0]] < _MAIN_ENTRY_SHARE * holdings.sizes[node]:
            return [node]
        inner = _holders_below(holdings, heavy[0], least_bytes, depth + 1)
        return inner if _entries(holdings, inner[0]) > _entries(holdings, node) else [node]
    below = [holder for child in heavy for holder in _holders_below(holdings, child, least_bytes, depth + 1)]
    if depth == 0 or holdings.is_a_namespace(node):
        return below
    is_bare = any(holdings.is_a_namespace(holder) for holder in below)
    return [node] if is_bare or _keeps_to_itself(holdings, node, below) else below


def _is_a_librarys(member: object) -> bool:
    return paths.package_of_class(type(member)) not in (None, "builtins")


def _keeps_to_itself(holdings: Holdings, node: int, below: list[int]) -> bool:
    """Whether it is a library's object, such as a DataFrame or a model, whose insides would tell nothing."""
    if not _is_a_librarys(holdings.objects[node]):
        return False
    if any(_entries(holdings, holder) >= _FEWEST_PRIVATE_ENTRIES for holder in below):
        return False
    way = holdings.way_from_root(below[0])
    _, label, _ = next(paths.steps_along([holdings.objects[step] for step in way[way.index(node) :]]))
    return label == paths.HIDDEN or label.startswith("_")


def _entries(holdings: Holdings, node: int) -> int:
    return objects.length(holdings.objects[node]) if holdings.is_a_container(node) else 0


def _describe(holdings: Holdings, node: int) -> dict[str, Any]:
    """As the fields of the model's `Holding`."""
    member = holdings.objects[node]
    steps = list(paths.steps_along([holdings.objects[step] for step in holdings.way_from_root(node)]))
    path, function = paths.path_text(steps, with_index=False)
    if member is notebook.outputs():
        path = "__main__.Out"
    elif len(steps) == 1 and notebook.is_ipythons(steps[0][1]) and member is namespace(steps[0][0]).get("_"):
        path = path.rpartition(".")[0] + "._"
    elif len(steps) == 1 and steps[0][0] is sys and member is vars(sys).get("last_traceback"):
        path = "sys.last_traceback"
    way = holdings.way_to_the_bytes(node)
    is_a_container = holdings.is_a_container(node)
    if is_a_container:
        inner_way = way[1:]
    elif _is_a_librarys(member):
        inner_way = way[-1:]
    else:
        inner_way = way
    return {
        "path": path,
        "function": function,
        "type": objects.describe(member),
        "entries": _entries(holdings, node) if is_a_container else None,
        "size_bytes": int(holdings.sizes[node]),
        "gpu_bytes": int(holdings.on_gpu.get(node, 0)),
        "entry": holdings.text_of(inner_way) if len(way) > 1 else "",
        "with_graph": any(step in holdings.with_graph for step in way),
        "estimated": any(holdings.stands_for[step] > 1 for step in way),
        "cell": _cell_of(holdings, node, way),
        **paths.ownership(steps),
    }


def _cell_of(holdings: Holdings, node: int, way: list[int]) -> int | None:
    """The cell whose result, or whose function, has the most of these bytes."""
    outputs = notebook.outputs()
    if outputs is None:
        return None
    if holdings.objects[node] is outputs and len(way) > 1:
        return next((cell for cell, result in outputs.items() if result is holdings.objects[way[1]]), None)
    cells = notebook.cells()
    for step in reversed([*holdings.way_from_root(node), *way]):
        frame = paths.frame_of(holdings.objects[step])
        if frame and frame.f_code.co_filename in cells:
            return cells[frame.f_code.co_filename][0]
    return None


def _merged(holders: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those with one path, as in each thread of a pool, are one. The largest come first."""
    by_path: dict[tuple[str, str], dict[str, Any]] = {}
    for holder in sorted(holders, key=lambda holder: -holder["size_bytes"]):
        first = by_path.setdefault((holder["path"], holder["function"]), holder)
        if first is not holder:
            for key in ("size_bytes", "gpu_bytes", "entries"):
                if first[key] is not None and holder[key] is not None:
                    first[key] += holder[key]
    return sorted(by_path.values(), key=lambda holder: -holder["size_bytes"])


def _frames_of_the_last_error() -> list[tuple[Any, int]]:
    """Each with the line at which it failed, innermost first."""
    frames = []
    traceback = vars(sys).get("last_traceback")
    while traceback is not None:
        frames.append((traceback.tb_frame, traceback.tb_lineno))
        traceback = traceback.tb_next
    return frames[::-1][:_MOST_FRAMES]


def _running_stack() -> list[tuple[str, str, int]]:
    """That of a thread in the user's code, the main one if possible. The innermost frame comes first."""
    main_thread = namespace(namespace(sys.modules.get("threading")).get("_main_thread")).get("_ident")
    threads = sys._current_frames()
    for thread in sorted(threads, key=lambda thread: thread != main_thread):
        frame: Any = threads[thread]
        stack: list[tuple[str, str, int]] = []
        while frame is not None and len(stack) < _MOST_FRAMES:
            stack.append(_place(frame, frame.f_lineno))
            frame = frame.f_back
        files = [file for _, file, _ in stack]
        if any(paths.package_of(file) is None for file in files) and not files[0].startswith(OUR_FOLDER):
            return stack
    return []


def _place(frame: Any, line: int | None) -> tuple[str, str, int]:
    return frame.f_code.co_name, frame.f_code.co_filename, line or 0
