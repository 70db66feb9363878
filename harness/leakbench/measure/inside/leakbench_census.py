"""Finds the containers that grow, and counts their entries. It runs in a copy of the process.

A full census walks all objects and compares each length with the one before. The containers that have changed
are then followed by their paths, which costs next to nothing. What a census must remember, it keeps in files.
"""

from __future__ import annotations

import marshal
import os
from itertools import islice

import leakbench_objects as objects
import leakbench_paths as paths
import leakbench_raw_files as files
from leakbench_limits import limit_of_owner
from leakbench_objects import identity, kind_of
from leakbench_snapshot import in_a_copy
from leakbench_walk import Walk
from leakbench_weighing import MOST_ENTRIES, Scales

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

    Key = tuple[str, tuple[str, ...], str]  # a root, the labels from there, and the type at the end
    Followed = dict[Key, dict[str, Any]]

PATIENCE_S = 20
_MOST_WEIGHED, _MOST_NEW, _MOST_FOLLOWED = 200, 24, 64
_MOST_RESTS = 4  # a container that keeps its first length for this many counts is no longer counted
_MOST_LINKS = 20_000  # a longer chain is not counted
_MOST_STEPS_ROUND = 3  # a path that is longer than another by more than this is taken to be a detour
_CHAIN, _GRAPH = "linked chain", "autograd graph"


def take(
    folder: str,
    full: bool,
    but: Collection[int] = (),
    briefly: Collection[int] = (),
    allowance_bytes: int | None = None,
) -> int:
    """Returns the pid that names the reply file. The pids in `briefly` only recount known containers."""
    prefix, full = os.path.join(folder, str(os.getpid())), full and os.getpid() not in briefly
    if os.getpid() not in but and (full or files.exists(prefix + ".changing")):
        in_a_copy(lambda: _census(prefix, full), prefix + ".reply", PATIENCE_S, allowance_bytes)
    return os.getpid()


def _load(file: str, default: Any) -> Any:
    return marshal.loads(files.read(file)) if files.exists(file) else default


def _store(file: str, value: Any) -> None:
    files.replace(file, marshal.dumps(value, 2))


def _census(prefix: str, full: bool) -> list[dict[str, Any]]:
    _kept_until_the_end = objects.switch_off_overrides()
    followed: Followed = _load(prefix + ".followed", {})
    roots = paths.roots(None if full else [key[0] for key in followed])
    if full:
        lengths, constant = _load(prefix + ".lengths", (None, {}))
        # What has not changed since it was found is only an object that each step makes anew.
        constant.update((key, one["counts"]) for key, one in followed.items() if len(one["counts"]) == 1)
        followed = {key: one for key, one in followed.items() if len(one["counts"]) > 1}
        busiest = sorted(followed, key=lambda key: followed[key]["rests"])[: _MOST_FOLLOWED - _MOST_NEW]
        followed = {key: followed[key] for key in busiest}
        _store(prefix + ".lengths", (_discover(roots, followed, lengths, constant), constant))
    replies = []
    for key, members in _matches(roots, followed).items():
        record = followed[key]
        members = members[:1] if record["kind"] == _CHAIN else members  # several heads share their links
        counts = [_count(one, record) for one in members]
        entries = None if None in counts else sum(filter(None, counts))
        if record["slots"] and any(len(one) != record["slots"] for one in members):
            record["limit"] = None
        record["rests"] = record["rests"] + 1 if entries == record.get("last") else 0
        record["last"] = entries
        record["counts"] = list({*record["counts"], entries})[:2]
        own_bytes = 0 if record["kind"] else sum(map(objects.own_size, members))
        replies.append(
            {
                **record,
                "key": repr(key),
                "now": (entries, len(members), own_bytes, max(filter(None, counts), default=0)),
            }
        )
    if followed or files.exists(prefix + ".followed"):
        _store(prefix + ".followed", {key: {**one, "earlier": None} for key, one in followed.items()})
    # Without this mark, the process is not even copied until the next full census.
    if any(len(one["counts"]) > 1 or one["rests"] < _MOST_RESTS for one in followed.values()):
        _store(prefix + ".changing", None)
    else:
        files.remove(prefix + ".changing")
    return replies


def _matches(roots: dict[str, Any], followed: Followed) -> dict[Key, list[Any]]:
    """The containers that each path leads to. One that two paths reach is counted for only one of them."""
    matches = {key: _members(roots, key) for key in followed}
    many = [key for key in matches if len(matches[key]) > 1]
    for key in [key for key in matches if len(matches[key]) == 1]:
        alone = matches[key][0]
        for other in (other for other in many if any(one is alone for one in matches[other])):
            if len(other[1]) <= len(key[1]) + _MOST_STEPS_ROUND:  # as with a loop's variable
                matches.pop(key, None)
            else:
                matches[other] = [one for one in matches[other] if one is not alone]
    return matches


def _members(roots: dict[str, Any], key: Key) -> list[Any]:
    reached = paths.follow(roots.get(key[0], []), key[1])
    return [one for one in reached if _sort_of(one) == key[2].partition(":")[0]]


def _sort_of(one: object) -> str:
    """Containers on one path are counted together only if they are of one type, with one limit."""
    return f"{kind_of(one).name} {None if type(one) is list else objects.declared_limit(one)}"


def _count(one: Any, record: dict[str, Any]) -> int | None:
    if record["kind"] == _GRAPH:
        count = len(objects.graph(one, set(), _MOST_LINKS))
    elif record["kind"] == _CHAIN:
        count = _links(one, record["links"])
    else:
        return objects.length(one)
    return count if count < _MOST_LINKS else None


def _links(head: Any, labels: list[str]) -> int:
    seen, waiting, count = {identity(head)}, [head], 0
    for one in waiting:
        count += type(one) is type(head)
        if count >= _MOST_LINKS or len(waiting) > 10 * _MOST_LINKS:
            return _MOST_LINKS
        for label in labels:
            for child in paths.children(one, label)[-8:]:
                if identity(child) not in seen and not (kind_of(child).is_leaf or kind_of(child).text):
                    seen.add(identity(child))
                    waiting.append(child)
    return count


def _discover(
    roots: dict[str, Any], followed: Followed, earlier: dict[int, int] | None, constant: dict[Key, list[int]]
) -> dict[int, int]:
    """Adds to `followed`, and weighs again what is there. Returns every length, by identity."""
    known = {identity(one): key for key, members in _matches(roots, followed).items() for one in members}
    names = {identity(root): name for name, own in roots.items() for root in own}
    walk = Walk(earlier)
    deep = walk.from_roots([root for own in roots.values() for root in own])
    if earlier is None:
        return walk.lengths
    found: Followed = {}
    scales, new = Scales(walk), []
    starts = {**earlier, **{number: followed[key]["start"] for number, key in known.items()}}
    for one, weight in reversed(_weighed(walk, scales, starts)):
        if identity(one) not in known:
            # A text or an array may be a new one, at the address of something else.
            has_entries = kind_of(one).collection or kind_of(one).cache_info
            new.append((one, {**weight, "earlier": earlier.get(identity(one)) if has_entries else None}))
        elif weight["entry"]:
            followed[known[identity(one)]].update(weight)
    for one in deep[:_MOST_NEW]:
        _add_chain(found, names, scales, walk.way_to(one))
    for tensor in walk.graphs[:_MOST_NEW]:
        _add(found, names, walk.way_to(tensor), _weigh_graph(scales), _GRAPH)
    for one, weight in reversed(new):
        _add(found, names, walk.way_to(one), weight)
    fresh = (
        key
        for key, record in found.items()
        if key not in followed
        if key not in constant
        or constant[key] != [sum(_count(one, record) or 0 for one in _members(roots, key))]
    )
    followed.update((key, found[key]) for key in list(islice(fresh, _MOST_NEW)))
    return walk.lengths


def _weigh_graph(scales: Scales) -> dict[str, Any]:
    traits = ["graph", "native"]
    return {**scales.weigh_entries([]), "entry_bytes": objects.NODE_BYTES, "traits": traits, "entry": "node"}


def _weighed(walk: Walk, scales: Scales, starts: dict[int, int]) -> list[tuple[Any, dict[str, Any]]]:
    """The containers that changed: those seen before come first, and then those that changed most."""
    walk.inside_a_holder = True
    # One with no limit comes first, so that one with a limit cannot pass for keeping its objects.
    walk.changed.sort(key=lambda one: (identity(one) not in starts, objects.declared_limit(one) is not None))
    weighed = []
    for one in islice(walk.changed, _MOST_WEIGHED):  # the list grows meanwhile
        count, start = objects.length(one), starts.get(identity(one), 0)
        weight = scales.weigh(one, count - start if count > start else count)
        if kind_of(one).cache_info and not weight["entry"]:  # a library's own kind, which hides its entries
            weight.update(entry="hidden by the cache", traits=["native"])
        change = abs(count - start) * (weight["entry_bytes"] + (8 if weight["entry"] else 1))
        weighed.append(((identity(one) not in starts, -change), one, {**weight, "start": start}))
        walk.spread(walk.entered(objects.contents(one, 2 * MOST_ENTRIES), one))
    return [(one, weight) for _, one, weight in sorted(weighed, key=lambda each: each[0])]


def _add_chain(found: Followed, names: dict[int, str], scales: Scales, way: list[Any]) -> None:
    """Adds a linked chain. Its head is the first object on the path from which one kind of link repeats."""
    steps = list(paths.steps_along(way))
    kinds = [(identity(type(one)), label) for one, label, _ in steps]
    usual = [kind for kind in kinds if kinds.count(kind) > 3]
    if usual:
        links = [one for one, _, _ in steps[kinds.index(usual[0]) :] if identity(type(one)) == usual[0][0]]
        weight = {**scales.weigh_link(*links[:3]), "links": sorted({label for _, label in usual})}
        _add(found, names, way[: list(map(identity, way)).index(identity(links[0])) + 1], weight, _CHAIN)


def _add(
    found: Followed, names: dict[int, str], way: list[Any], weight: dict[str, Any], kind: str = ""
) -> None:
    steps, one = list(paths.steps_along(way)), way[-1]
    if identity(way[0]) not in names or not steps:
        return
    if (
        steps[-1][1] == paths.HIDDEN
        and one is objects.namespace(steps[-1][0])
        and weight.get("earlier") is None
    ):
        return  # the attributes of a new object
    limit, shown = objects.declared_limit(one), len(steps)
    if limit is None and kind != _GRAPH:
        limit, shown = limit_of_owner(steps)
    key = (
        names[identity(way[0])],
        tuple(label for _, label, _ in steps),
        f"{_sort_of(one)}:{kind}",
    )
    path, function = paths.path_text(steps[:shown], with_index=key not in found)
    if key in found:  # several alike, such as a list in each layer
        found[key].update(path=path, earlier=None)
        return
    package, cls = paths.owner(steps)
    holder = steps[shown - 1][2] if shown else one
    found[key] = {
        "start": 0,
        "earlier": None,
        **weight,
        "path": path,
        "function": function,
        "kind": kind,
        "type": (kind if shown == len(steps) else "")
        or ("lru_cache" if kind_of(one).cache_info else objects.describe(holder).partition("[")[0]),
        "on_gpu": not kind and objects.device_of(one) == "cuda",
        "in_bytes": not (kind or kind_of(one).collection or kind_of(one).cache_info),
        "limit": limit,
        "slots": len(one) if objects.is_being_filled(one) else None,
        "rests": 0,  # the censuses since it last changed
        "package": package,
        "part_of": cls,
        "used_by": paths.used_by(steps),
        "counts": [] if weight.get("earlier") is None else [weight["earlier"]],
    }
