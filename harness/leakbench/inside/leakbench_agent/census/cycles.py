"""Finds the reference cycles that keep garbage alive, and names their links. It runs in a copy of a process.

A real collection would run finalizers and the callbacks of weak references. So the garbage is found by the
collector's own method, and left as it is: an object is garbage if all references to it come from garbage.
"""

from __future__ import annotations

import gc
from collections import Counter
from itertools import islice

from leakbench_agent.census import objects, paths
from leakbench_agent.census.objects import FUNCTION, identity, kind_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterable, Iterator
    from typing import Any

# About two seconds' work. Leaving objects out can hide garbage, but makes no live object pass for it.
_MOST_CANDIDATES = 600_000
_MOST_KINDS_WEIGHED = 50  # each takes a pass over all that it keeps
_MOST_REPORTED = 5
_MOST_LINKS = 40  # a longer cycle is a ring of like objects, whose first links say it all
_MOST_IN_AN_ARRAY = 100_000


def survey(alive: Container[int] = ()) -> list[dict[str, Any]]:
    """The kinds of cycle that keep the most bytes. The objects with identities in `alive` are passed over."""
    garbage = _Garbage(_unreachable(_candidates(alive)))
    by_kind: dict[frozenset[int], list[list[int]]] = {}
    for component in garbage.cyclic_components():
        kind = frozenset(_sort_of(garbage.objects[key]) for key in component)
        by_kind.setdefault(kind, []).append(component)
    # Components come after all that they refer to, so this gives each object to the cycle nearest to it.
    claimed: set[int] = set()
    nearest_bytes = {kind: garbage.bytes_kept(by_kind[kind], claimed) for kind in by_kind}
    by_links: dict[Any, list[list[int]]] = {}
    for kind in sorted(by_kind, key=nearest_bytes.__getitem__, reverse=True)[:_MOST_KINDS_WEIGHED]:
        links = _links(garbage.shortest_cycle(by_kind[kind][0]))
        by_links.setdefault(links, []).extend(by_kind[kind])
    total_bytes = sum(garbage.sizes.values())
    cycles: list[dict[str, Any]] = [
        {
            "links": [dict(zip(("type", "attribute", "package"), link)) for link in links],
            "count": len(components),
            "kept_bytes": garbage.bytes_kept(components, set()),
            "garbage_bytes": total_bytes,
        }
        for links, components in by_links.items()
    ]
    return sorted(cycles, key=lambda cycle: -cycle["kept_bytes"])[:_MOST_REPORTED]


def _candidates(alive: Container[int]) -> list[Any]:
    candidates = [tracked for tracked in gc.get_objects() if identity(tracked) not in alive]
    # The youngest objects come first, and those that last joined the oldest generation come last.
    del candidates[
        _MOST_CANDIDATES // 2 : max(_MOST_CANDIDATES // 2, len(candidates) - _MOST_CANDIDATES // 2)
    ]
    return candidates


def _unreachable(candidates: list[Any]) -> dict[int, Any]:
    references = objects.other_references(candidates)
    from_candidates = Counter(map(identity, gc.get_referents(*candidates)))
    unreached = dict(zip(map(identity, candidates), candidates))
    level = [
        unreached.pop(key) for key, count in zip(list(unreached), references) if count > from_candidates[key]
    ]
    while level:
        keys = map(identity, gc.get_referents(*level))
        level = [unreached.pop(key) for key in keys if key in unreached]
    return unreached


def _referents(parent: Any) -> list[Any]:
    kind = kind_of(parent)
    if not kind.array:
        return gc.get_referents(parent)
    base = kind.array.base.__get__(parent)
    return [
        *gc.get_referents(parent),
        *([base] if base is not None else objects.contents(parent, _MOST_IN_AN_ARRAY)),
    ]


class _Garbage:
    """The graph of the garbage, by identity."""

    def __init__(self, tracked: dict[int, Any]) -> None:
        self.objects = tracked
        self.edges: dict[int, list[int]] = {}
        self._add_what_only_garbage_keeps()
        storages: set[int] = set()
        self.sizes = {key: _size(member, storages) for key, member in self.objects.items()}

    def _add_what_only_garbage_keeps(self) -> None:
        """Arrays, bytes and texts hold most of the memory, and the collector does not track them."""
        from_garbage: Counter[int] = Counter()
        level = list(self.objects)
        while level:
            outside = self._note_edges(level, from_garbage)
            references = objects.other_references(outside)
            level = []
            for child, count in zip(outside, references):
                if count <= from_garbage[identity(child)]:
                    self.objects[identity(child)] = child
                    level.append(identity(child))
        for key, children in self.edges.items():
            self.edges[key] = [child for child in children if child in self.objects]

    def _note_edges(self, level: list[int], from_garbage: Counter[int]) -> list[Any]:
        """Returns what the level refers to that is not known to be garbage."""
        children: dict[int, Any] = {}
        for key in level:
            referents = _referents(self.objects[key])
            self.edges[key] = list(map(identity, referents))
            from_garbage.update(self.edges[key])
            children.update(zip(self.edges[key], referents))
        return [child for key, child in children.items() if key not in self.objects]

    def cyclic_components(self) -> Iterator[list[int]]:
        """The strongly connected components that have a cycle, by Tarjan's method without recursion."""
        order: dict[int, int] = {}
        lowest: dict[int, int] = {}  # only of the objects on `stack`
        stack: list[int] = []
        calls: list[tuple[int, Iterator[int], int]] = []

        def enter(key: int) -> None:
            order[key] = lowest[key] = len(order)
            calls.append((key, iter(self.edges[key]), len(stack)))
            stack.append(key)

        for start in self.edges:
            if start not in order:
                enter(start)
            while calls:
                key, children, height = calls[-1]
                for child in children:
                    if child not in order:
                        enter(child)
                        break
                    if child in lowest:
                        lowest[key] = min(lowest[key], order[child])
                else:
                    calls.pop()
                    if lowest[key] < order[key]:
                        lowest[calls[-1][0]] = min(lowest[calls[-1][0]], lowest[key])
                        continue
                    component = stack[height:]
                    del stack[height:]
                    for member in component:
                        del lowest[member]
                    if len(component) > 1 or key in self.edges[key]:
                        yield component

    def bytes_kept(self, components: Iterable[list[int]], claimed: set[int]) -> int:
        """The size of all that they lead to and that is not yet `claimed`, which it then is."""
        total, waiting = 0, [component[0] for component in components]
        while waiting:
            key = waiting.pop()
            if key not in claimed:
                claimed.add(key)
                total += self.sizes[key]
                waiting += self.edges[key]
        return total

    def shortest_cycle(self, component: list[int]) -> list[Any]:
        """From the object that a reader would know best, round to that object again."""
        members = set(component)
        referrers = Counter(child for key in component for child in self.edges[key])
        start = max(component, key=lambda key: (_familiarity(self.objects[key]), referrers[key]))
        parents: dict[int, int] = {}
        waiting = [start]
        for key in waiting:
            for child in self.edges[key]:
                if child in members and child not in parents:
                    parents[child] = key
                    waiting.append(child)
        way = [start, parents[start]]
        while way[-1] != start:
            way.append(parents[way[-1]])
        return [self.objects[key] for key in reversed(way)]


def _size(member: Any, storages: set[int]) -> int:
    kind = kind_of(member)
    if kind.tensor or kind.jax or kind.cupy:
        address, storage_bytes = objects.storage(member)
        if address not in storages:
            storages.add(address)
            return objects.size(member) + storage_bytes
    return objects.size(member)


def _code_of(member: Any) -> Any:
    if type(member) is FUNCTION:
        return member.__code__
    return member.f_code if type(member) is paths.FRAME else None


def _is_class(member: object) -> bool:
    return any(base is type for base in objects.mro_of(type(member)))


def _sort_of(member: Any) -> int:
    """Cycles that are made of the same types and functions are taken to be of one kind."""
    if _is_class(member):  # one that each step defines anew has only its name in common with the others
        return hash((objects.module_of(member), objects.name_of(member)))
    return identity(_code_of(member) or type(member))


def _familiarity(member: object) -> int:
    """An instance of a class comes before a class, a function or a frame, and those before the rest."""
    if _is_class(member) or _code_of(member):
        return 1
    return 0 if objects.module_of(type(member)) == "builtins" else 2


def _links(way: list[Any]) -> tuple[tuple[str, str, str | None], ...]:
    """The type, the attribute and the package of each object on the way. It holds no key and no value."""
    links: list[tuple[str, str, str | None]] = []
    for member, label, child in islice(paths.steps_along(way), _MOST_LINKS):
        attribute = label if label.isidentifier() or not label else paths.ENTRY  # any other name is data
        if _is_class(member) and child is objects.mro_of(member):
            attribute = "__mro__"
        if links and label == paths.ENTRY and objects.module_of(type(member)) == "builtins":
            name, earlier, package = links.pop()
            links.append((name, earlier + paths.ENTRY, package))
        else:
            name, package = _name_and_package(member)
            links.append((name, attribute, package))
    return tuple(links)


def _name_and_package(member: Any) -> tuple[str, str | None]:
    frame = paths.frame_of(member)
    code = frame.f_code if frame else _code_of(member)
    if code:
        return f"<{kind_of(member).name} {code.co_name}>", paths.package_of(code.co_filename)
    if _is_class(member):
        return f"<class {objects.name_of(member)}>", paths.package_of_class(member)
    package = paths.package_of_class(type(member))
    return kind_of(member).name, "Python" if package == "builtins" else package
