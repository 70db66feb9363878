"""Finds the containers that grow, and counts their entries. It runs in a copy of the process.

A full census walks all objects and compares each length with the one before. The containers that have changed
are then followed by their paths, which costs next to nothing. What a census must remember, it keeps in files.
"""

from __future__ import annotations

import gc
import marshal
import os
from functools import partial
from itertools import islice
from time import process_time

from leakbench_agent import raw_files
from leakbench_agent.census import cycles, objects, paths
from leakbench_agent.census.limits import limit_of_owner
from leakbench_agent.census.objects import identity, kind_of
from leakbench_agent.census.walk import Walk
from leakbench_agent.census.weighing import MOST_ENTRIES, Scales
from leakbench_agent.process_copy import in_a_copy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence
    from typing import Any, Optional

    Count = tuple[
        Optional[int], int, int, int
    ]  # entries, members, their own bytes, and the longest's entries
    Key = tuple[str, tuple[str, ...], str]  # a root, the labels from there, and the type at the end
    Followed = dict[Key, dict[str, Any]]

PATIENCE_S = 20
# Of CPU time, so that a busy machine hides nothing. The rest of the patience is for naming and counting.
_WALKING_S = 12
_MOST_WEIGHED, _MOST_NEW, _MOST_FOLLOWED = 200, 24, 64
# For the older entries of large containers, in the units of `Walk.into_older_entries`. It covers a million
# records with a list in each, in about three seconds.
_OLDER_BUDGET = 5_000_000
_BYTES_PER_BUDGET_UNIT = 200  # what the walk's own tables take, for a copy whose memory is limited
# A container that has doubled is a holder whatever else is in it, and is not worth the whole budget.
_DOUBLED_BUDGET = 200_000
# How many objects a path may lead to, at every sample. Where entries were only replaced by others, as in a
# full replay buffer, it is seldom a leak.
_REACH_IF_GROWN, _REACH_IF_REPLACED = 2_500_000, 200_000
_NEWEST_WALKED = 2 * MOST_ENTRIES  # of a changed container, right after it has been weighed
_CROWD = "crowd"  # the gap that is left if more containers changed than can be followed
_MOST_RESTS = 4  # a container that keeps its first length for this many counts is no longer counted
# A path that leads to this many containers is slow to follow. It is given up after that many counts in which
# they only became more, since they are then just the entries of another holder.
_MANY_MEMBERS, _MOST_COUNTS_OF_ENTRIES = 1000, 2
_SAME_LENGTH_RATIO = 1.01  # the mean length of like containers varies by less
_MOST_LINKS = 20_000  # a longer chain is not counted
_MOST_STEPS_ROUND = 3  # a path that is longer than another by more than this is taken to be a detour
_CHAIN, _GRAPH = "linked chain", "autograd graph"
# Where each path leads with each reach, and whether that is all. Nothing changes during one census.
_reached: dict[tuple[Key, int], tuple[list[Any], bool]] = {}
_tracked: dict[int, Any] = {}  # all that the collector knows, by identity, once that has been needed


def take(
    folder: str,
    full: bool,
    but: Collection[int] = (),
    briefly: Collection[int] = (),
    allowance_bytes: int | None = None,
    with_cycles: bool = True,
    waits: bool = True,
) -> int:
    """Returns the pid that names the reply file. The pids in `briefly` only recount known containers."""
    prefix, full = os.path.join(folder, str(os.getpid())), full and os.getpid() not in briefly
    if os.getpid() not in but and (full or raw_files.exists(prefix + ".changing")):
        budget = _OLDER_BUDGET
        if allowance_bytes is not None:
            budget = min(budget, allowance_bytes // 2 // _BYTES_PER_BUDGET_UNIT)
        census = partial(_census, prefix, full, budget, with_cycles)
        in_a_copy(census, prefix + ".reply", PATIENCE_S, allowance_bytes, waits=waits)
    return os.getpid()


def take_cycles(folder: str, only: Collection[int]) -> int:
    """Looks for the cycles in this process's garbage, if its pid is in `only`. It replies as `take` does."""

    def reply() -> dict[str, Any]:
        _kept_until_the_end = objects.switch_off_overrides()
        return {"cycles": cycles.survey()}

    if os.getpid() in only:
        in_a_copy(reply, os.path.join(folder, f"{os.getpid()}.reply"), PATIENCE_S)
    return os.getpid()


def _load(file: str, default: Any) -> Any:
    return marshal.loads(raw_files.read(file)) if raw_files.exists(file) else default


def _store(file: str, value: Any) -> None:
    raw_files.replace(file, marshal.dumps(value, 2))


def _census(
    prefix: str, full: bool, budget: int = _OLDER_BUDGET, with_cycles: bool = False
) -> dict[str, Any]:
    deadline = process_time() + _WALKING_S
    _reached.clear()
    _kept_until_the_end = objects.switch_off_overrides()
    followed: Followed = _load(prefix + ".followed", {})
    roots = paths.roots(None if full else [key[0] for key in followed])
    gaps: set[str] = set()
    found_cycles = []
    if full:
        lengths, constant = _load(prefix + ".lengths", (None, {}))
        # What has not changed since it was found is only an object that each step makes anew.
        constant.update(
            (key, record["counts"]) for key, record in followed.items() if len(record["counts"]) == 1
        )
        followed = {key: record for key, record in followed.items() if len(record["counts"]) > 1}
        busiest = sorted(followed, key=lambda key: followed[key]["rests"])[: _MOST_FOLLOWED - _MOST_NEW]
        followed = {key: followed[key] for key in busiest}
        walk = Walk(lengths, deadline)
        _discover(walk, roots, followed, constant, budget)
        _store(prefix + ".lengths", (walk.lengths, constant))
        gaps = walk.gaps
        # At the first census, the garbage is that of the imports.
        if with_cycles and not walk.is_first and process_time() < deadline:
            found_cycles = _cycles_beside(walk)
    matches = _matches(roots, followed)
    counted = {key: _recount(key, followed[key], members) for key, members in matches.items()}
    given_up = [key for key in counted if followed[key]["multiplied"] >= _MOST_COUNTS_OF_ENTRIES]
    for key in given_up:
        del counted[key], followed[key]
    if not all(record["is_complete"] for record in followed.values()):
        gaps.add(_CROWD)
    if followed or raw_files.exists(prefix + ".followed"):
        _store(prefix + ".followed", {key: {**record, "earlier": None} for key, record in followed.items()})
    # Without this mark, the process is not even copied until the next full census.
    if any(len(record["counts"]) > 1 or record["rests"] < _MOST_RESTS for record in followed.values()):
        _store(prefix + ".changing", None)
    else:
        raw_files.remove(prefix + ".changing")
    return {
        "containers": list(counted.values()),
        "given_up": list(map(repr, given_up)),
        "gaps": sorted(gaps),
        "cycles": found_cycles,
    }


def _cycles_beside(walk: Walk) -> list[dict[str, Any]]:
    _tracked.clear()  # its references would make all garbage look alive
    try:
        return cycles.survey(alive=walk.parents)
    except MemoryError:  # the counts matter more
        return []


def _recount(key: Key, record: dict[str, Any], members: list[Any]) -> dict[str, Any]:
    """Updates the record, and returns it with the new count."""
    members = members[:1] if record["kind"] == _CHAIN else members  # several heads share their links
    counts = _counts(members, record)
    entries = None if None in counts else sum(filter(None, counts))
    if record["slots"] and any(objects.slots(member) != record["slots"] for member in members):
        record["limit"] = None
    record["rests"] = record["rests"] + 1 if entries == record.get("last") else 0
    record["last"] = entries
    record["counts"] = list({*record["counts"], entries})[:2]
    own_bytes = 0 if record["kind"] else objects.total_own_size(members)
    longest = max(filter(None, counts), default=0)
    now = entries, len(members), own_bytes, longest
    record["multiplied"] = record["multiplied"] + 1 if _have_only_multiplied(record["now"], now) else 0
    record["now"] = now
    return {**record, "key": repr(key)}


def _have_only_multiplied(before: Count | None, now: Count) -> bool:
    """Whether a path leads to more containers than before, which are no longer than those were."""
    if before is None:
        return False
    (old_entries, old_members, _, old_longest), (entries, members, _, longest) = before, now
    if members < _MANY_MEMBERS or not 0 < old_members < members or longest > old_longest:
        return False
    return (entries or 0) / members <= _SAME_LENGTH_RATIO * (old_entries or 0) / old_members


def _matches(roots: dict[str, Any], followed: Followed) -> dict[Key, list[Any]]:
    """The containers that each path leads to. One that two paths reach is counted for only one of them."""
    matches = {key: _members(roots, key, record) for key, record in followed.items()}
    singles = [key for key in matches if len(matches[key]) == 1]
    many = {
        key: set(map(identity, members)) for key, members in matches.items() if singles and len(members) > 1
    }
    for key in singles:
        alone = matches[key][0]
        for other in (other for other in many if identity(alone) in many[other]):
            if len(other[1]) <= len(key[1]) + _MOST_STEPS_ROUND:  # as with a loop's variable
                matches.pop(key, None)
            else:
                matches[other] = [match for match in matches[other] if match is not alone]
    return matches


def _members(roots: dict[str, Any], key: Key, record: dict[str, Any]) -> list[Any]:
    """It also notes in the record whether they are all that the path leads to."""
    if (key, record["reach"]) not in _reached:
        reached, is_complete = paths.follow(roots.get(key[0], []), key[1], record["reach"])
        _reached[key, record["reach"]] = _of_sort(reached, key[2].partition(":")[0]), is_complete
    members, record["is_complete"] = _reached[key, record["reach"]]
    if len(members) == 1:
        record["identity"] = identity(members[0])
    elif not members and key[0] not in roots and record.get("last"):
        return _outliving_its_function(key, record)
    return members


def _outliving_its_function(key: Key, record: dict[str, Any]) -> list[Any]:
    """A path from a method's `self` leads nowhere between two calls, but the container is still there.

    Another may have taken its address, so it is not believed if it has become shorter.
    """
    if not _tracked:
        tracked = gc.get_objects()
        _tracked.update(zip(map(identity, tracked), tracked))
    if record["kind"] or record.get("identity") not in _tracked:
        return []
    same_sort = _of_sort([_tracked[record["identity"]]], key[2].partition(":")[0])
    return [container for container in same_sort if objects.length(container) >= record["last"]]


def _of_sort(reached: list[Any], sort: str) -> list[Any]:
    for cls in (list, dict, set):  # there may be a million
        if sort == f"{cls.__name__} None":
            return [candidate for candidate in reached if type(candidate) is cls]
    name = sort.rpartition(" ")[0]
    return [
        candidate for candidate in reached if kind_of(candidate).name == name and _sort_of(candidate) == sort
    ]


def _sort_of(container: object) -> str:
    """Containers on one path are counted together only if they are of one type, with one limit."""
    name = kind_of(container).name
    if objects.is_object_array(container):
        return f"{name} objects"
    return f"{name} {None if type(container) is list else objects.declared_limit(container)}"


def _counts(members: list[Any], record: dict[str, Any]) -> Sequence[int | None]:
    return [_count(member, record) for member in members] if record["kind"] else objects.lengths(members)


def _count(obj: Any, record: dict[str, Any]) -> int | None:
    """The nodes of a graph or the links of a chain, or None if they are too many to count."""
    if record["kind"] == _GRAPH:
        count = len(objects.graph(obj, set(), _MOST_LINKS))
    else:
        count = _links(obj, record["links"])
    return count if count < _MOST_LINKS else None


def _links(head: Any, labels: list[str]) -> int:
    seen, waiting, count = {identity(head)}, [head], 0
    for obj in waiting:
        count += type(obj) is type(head)
        if count >= _MOST_LINKS or len(waiting) > 10 * _MOST_LINKS:
            return _MOST_LINKS
        for label in labels:
            for child in paths.children(obj, label)[-8:]:
                if identity(child) not in seen and not (kind_of(child).is_leaf or kind_of(child).text):
                    seen.add(identity(child))
                    waiting.append(child)
    return count


def _discover(
    walk: Walk, roots: dict[str, Any], followed: Followed, constant: dict[Key, list[int]], budget: int
) -> None:
    """Adds to `followed`, and weighs again what is there."""
    known = {
        identity(member): key for key, members in _matches(roots, followed).items() for member in members
    }
    names = {identity(root): name for name, own in roots.items() for root in own}
    walk.from_roots([root for own in roots.values() for root in own])
    found: Followed = {}
    scales, new = Scales(walk), []
    starts = {} if walk.is_first else dict(walk.earlier)
    starts.update((number, followed[key]["start"]) for number, key in known.items())
    weighed, unweighed = _walk_the_rest(walk, scales, starts, budget)
    if walk.is_first:
        return
    for container, weight in reversed(weighed):
        if identity(container) not in known:
            # A text or an array may be a new one, at the address of something else.
            earlier = walk.earlier.get(identity(container)) if objects.has_entries(container) else None
            new.append((container, {**weight, "earlier": earlier}))
        elif weight["entry"]:
            followed[known[identity(container)]].update(weight)
    for link in walk.deep[:_MOST_NEW]:
        _add_chain(found, names, scales, walk.way_to(link))
    for tensor in walk.graphs[:_MOST_NEW]:
        _add(found, names, walk.way_to(tensor), _weigh_graph(scales), _GRAPH)
    for obj, weight in reversed(new):
        _add(found, names, walk.way_to(obj), weight)
    added = 0
    for key, record in found.items():
        if key in followed:
            followed[key]["reach"] = max(followed[key]["reach"], record["reach"])
        elif added == _MOST_NEW:
            if record["reach"] == _REACH_IF_GROWN:
                walk.gaps.add(_CROWD)
        elif key not in constant or constant[key] != [_total(roots, key, record)]:
            followed[key] = record
            added += 1
    missed = {identity(container) for container in unweighed if _has_grown(walk, container)} - known.keys()
    if missed and missed.difference(*(map(identity, own) for own in _matches(roots, followed).values())):
        walk.gaps.add(_CROWD)


def _total(roots: dict[str, Any], key: Key, record: dict[str, Any]) -> int:
    return sum(filter(None, _counts(_members(roots, key, record), record)))


def _has_grown(walk: Walk, container: object) -> bool:
    earlier = walk.earlier.get(identity(container))
    return (
        earlier is not None and objects.has_entries(container) and walk.lengths[identity(container)] > earlier
    )


def _walk_the_rest(
    walk: Walk, scales: Scales, starts: dict[int, int], budget: int
) -> tuple[list[tuple[Any, dict[str, Any]]], list[Any]]:
    """Walks what the roots' walk set aside. Returns the changed containers: weighed, and not weighed.

    Entries are weighed before they are walked, since whatever the walk has seen counts as kept elsewhere.
    """
    weighed, unweighed = _weigh_changed(walk, scales, starts)
    walk.into_contexts()
    opened = 0  # how many of `weighed` have had their older entries walked
    while True:
        more, left_out = _weigh_changed(walk, scales, starts)
        weighed += more
        unweighed += left_out
        if not walk.large and opened == len(weighed):
            break
        walk.inside_a_holder = False
        large, walk.large = walk.large, []
        for container in sorted(large, key=objects.length):  # so that one dataset does not use up the budget
            budget = walk.into_older_entries(container, budget)
        walk.inside_a_holder = True
        for _, container, weight in weighed[opened:]:
            if objects.has_entries(container) and objects.length(container) > _NEWEST_WALKED:
                has_doubled = objects.length(container) >= 2 * weight["start"]
                share = min(budget, _DOUBLED_BUDGET) if has_doubled else budget
                budget -= share - walk.into_older_entries(container, share)
        opened = len(weighed)
    weighed.sort(key=lambda ranked: ranked[0])
    return [(container, weight) for _, container, weight in weighed], unweighed


def _weigh_graph(scales: Scales) -> dict[str, Any]:
    traits = ["graph", "native"]
    return {**scales.weigh_entries([]), "entry_bytes": objects.NODE_BYTES, "traits": traits, "entry": "node"}


def _weigh_changed(
    walk: Walk, scales: Scales, starts: dict[int, int]
) -> tuple[list[tuple[Any, Any, dict[str, Any]]], list[Any]]:
    """Takes the changed containers from the walk. Returns those that it weighed, and those that it did not.

    Each weighed one has a rank: those seen before come first, and then those that changed most.
    """
    walk.inside_a_holder = True
    if len(walk.changed) > _MOST_WEIGHED:  # as after imports, which add an entry or two to very many
        walk.changed.sort(key=lambda obj: starts.get(identity(obj), 0) - walk.lengths[identity(obj)])
    # One with no limit comes first, so that one with a limit cannot pass for keeping its objects.
    walk.changed.sort(key=lambda obj: (identity(obj) not in starts, objects.declared_limit(obj) is not None))
    weighed: list[tuple[Any, Any, dict[str, Any]]] = []
    for obj in islice(walk.changed, _MOST_WEIGHED):  # the list grows meanwhile
        count, start = objects.length(obj), starts.get(identity(obj), 0)
        weight = scales.weigh(obj, count - start if count > start else count)
        if kind_of(obj).cache_info and not weight["entry"]:  # a library's own kind, which hides its entries
            weight.update(entry="hidden by the cache", traits=["native"])
        change = abs(count - start) * (weight["entry_bytes"] + (8 if weight["entry"] else 1))
        weighed.append(((identity(obj) not in starts, -change), obj, {**weight, "start": start}))
        walk.spread(walk.entered(objects.contents(obj, _NEWEST_WALKED), obj))
    unweighed, walk.changed = walk.changed[len(weighed) :], []
    return weighed, unweighed


def _add_chain(found: Followed, names: dict[int, str], scales: Scales, way: list[Any]) -> None:
    """Adds a linked chain. Its head is the first object on the path from which one kind of link repeats."""
    steps = list(paths.steps_along(way))
    kinds = [(identity(type(obj)), label) for obj, label, _ in steps]
    usual = [kind for kind in kinds if kinds.count(kind) > 3]
    if usual:
        links = [obj for obj, _, _ in steps[kinds.index(usual[0]) :] if identity(type(obj)) == usual[0][0]]
        weight = {**scales.weigh_link(*links[:3]), "links": sorted({label for _, label in usual})}
        _add(found, names, way[: list(map(identity, way)).index(identity(links[0])) + 1], weight, _CHAIN)


def _add(
    found: Followed, names: dict[int, str], way: list[Any], weight: dict[str, Any], kind: str = ""
) -> None:
    steps, obj = list(paths.steps_along(way)), way[-1]
    if identity(way[0]) not in names or not steps:
        return
    if (
        steps[-1][1] == paths.HIDDEN
        and obj is objects.namespace(steps[-1][0])
        and weight.get("earlier") is None
    ):
        return  # the attributes of a new object
    has_grown = weight.get("earlier") is not None and objects.length(obj) > weight["earlier"]
    # An array that has grown without being replaced has been filled, even if no slot is empty by now.
    has_slots = objects.has_empty_slots(obj) or (has_grown and objects.is_object_array(obj))
    limit, shown = objects.slots(obj) if has_slots else objects.declared_limit(obj), len(steps)
    if limit is None and kind != _GRAPH:
        limit, shown = limit_of_owner(steps)
    key = (
        names[identity(way[0])],
        tuple(label for _, label, _ in steps),
        f"{_sort_of(obj)}:{kind}",
    )
    path, function = paths.path_text(steps[:shown], with_index=key not in found)
    reach = _REACH_IF_GROWN if has_grown else _REACH_IF_REPLACED
    if key in found:  # several alike, such as a list in each layer
        found[key].update(path=path, earlier=None, reach=max(reach, found[key]["reach"]))
        return
    holder = steps[shown - 1][2] if shown else obj
    found[key] = {
        "start": 0,
        "earlier": None,
        **weight,
        "path": path,
        "function": function,
        "kind": kind,
        "type": (kind if shown == len(steps) else "")
        or ("lru_cache" if kind_of(obj).cache_info else objects.describe(holder).partition("[")[0]),
        "on_gpu": not kind and objects.device_of(obj) == "cuda",
        "in_bytes": not (kind or objects.has_entries(obj)),
        "limit": limit,
        "slots": objects.slots(obj) if has_slots else None,
        "rests": 0,  # the censuses since it last changed
        "multiplied": 0,  # the censuses in a row at which its containers only became more
        "now": None,
        "reach": reach,
        "is_complete": True,
        **paths.ownership(steps),
        "counts": [] if weight.get("earlier") is None else [weight["earlier"]],
    }
