"""Weighs everything that some objects lead to, as a tree. It runs in a copy of the process.

Each object hangs from the first that was seen to refer to it, so no byte is counted twice. Of very many
objects only a sample is visited, and each of those stands for several.
"""

from __future__ import annotations

import sys
from gc import get_referents
from itertools import islice

from leakbench_agent.census import objects, paths
from leakbench_agent.census.native import NativeMemory, data_address
from leakbench_agent.census.objects import FUNCTION, MODULE, identity, kind_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterable
    from typing import Any

NO_PARENT = -1
_WIDEST_LEVEL = 100_000  # the entries of all containers at one depth that are visited, about
_FEWEST_SAMPLED = 32  # of one container
_MOST_OWNERS = 4  # an object in a sample that has more references is shared by its entries, and not one's own
_LONGEST_SMALL_TEXT = 4096  # a shorter text is only added to its owner's size
_MOST_NODES = 200_000  # of one autograd graph
_BATCH = 5000  # the objects that are visited between two looks at the clock
_HEAVY_SHARE = 0.25  # the way to the bytes goes on to a part that has this share of them
_LONGEST_WAY = 24
_MOST_PARTS_SHOWN = 4
_WEIGHTLESS = (
    type(None),
    bool,
    MODULE,
    type((lambda: 0).__code__),
    type(type.__dict__["__dict__"]),
    type(list.append),
    type(list.__len__),
)


class Holdings:
    """A node is a place in these lists. A parent comes before its children."""

    def __init__(
        self, elsewhere: Container[int], is_out_of_time: Callable[[], bool], native: NativeMemory
    ) -> None:
        """The objects with identities in `elsewhere` are left out."""
        self.objects: list[Any] = []
        self.parents: list[int] = []
        self.stands_for: list[float] = []  # more than 1 for an object in a sample
        self.sizes: list[float] = []  # its own, and after `add_up` with all that hangs from it
        self.on_gpu: dict[int, float] = {}
        self.with_graph: set[int] = set()  # the nodes of tensors that keep an autograd graph
        self.native_bytes = 0.0
        self.is_complete = True
        self._elsewhere = elsewhere
        self._is_out_of_time = is_out_of_time
        self._native = native
        self._seen: set[int] = set()
        self._storages: set[int] = set()
        self._opaque: list[int] = []
        self._kept: list[Any] = []  # whatever is known by its identity must stay alive
        self._children: dict[int, list[range]] = {}
        self._weightless = set(map(identity, _WEIGHTLESS))
        for child in [object()]:  # what `_adopt` counts for an object that has one owner, which this lacks
            self._own_references = sys.getrefcount(child)

    def add_root(self, root: object) -> int:
        """Its variables are not visited until they are given to `spread`."""
        self._seen.add(identity(root))
        self._add(root, NO_PARENT, 1)
        return len(self.objects) - 1

    def spread(self, variables: Iterable[tuple[int, Iterable[object]]]) -> None:
        """Visits all that these objects of each root lead to, breadth first."""
        start = len(self.objects)
        for root, values in variables:
            self._adopt(values, root, 1)
        while start < len(self.objects):
            end = len(self.objects)
            entries = sum(map(_entries_of, self.objects[start:end]))
            stride = -(-entries // _WIDEST_LEVEL)
            for node in range(start, end):
                if node % _BATCH == 0 and self._is_out_of_time():
                    self.is_complete = False
                    return
                self._visit(node, stride)
            start = end

    def _add(self, member: object, parent: int, stands_for: float) -> None:
        self.objects.append(member)
        self.parents.append(parent)
        self.stands_for.append(stands_for)
        self.sizes.append(0)

    def _adopt(self, children: Iterable[Any], parent: int, stands_for: float) -> None:
        """This loop is most of the work."""
        seen, elsewhere, weightless = self._seen, self._elsewhere, self._weightless
        first, small_bytes = len(self.objects), 0.0
        is_a_root = self.parents[parent] == NO_PARENT
        for child in children:
            cls = type(child)
            if cls is int or cls is float or (cls is str and len(child) < _LONGEST_SMALL_TEXT):
                # Each owner of a small value pays its part.
                small_bytes += child.__sizeof__() / max(1, sys.getrefcount(child) - self._own_references)
                continue
            key = identity(child)
            if key in seen or identity(cls) in weightless or key in elsewhere:
                continue
            if cls is FUNCTION:
                if not (child.__closure__ or child.__defaults__ or child.__kwdefaults__ or child.__dict__):
                    continue
            elif not is_a_root and type.__subclasscheck__(type, cls):
                continue  # a class's data belongs to the module that has the class, and not to an instance
            seen.add(key)
            share = stands_for
            if stands_for > 1:
                owners = sys.getrefcount(child) - self._own_references
                if owners > _MOST_OWNERS:
                    share = max(1, stands_for / owners)
            self._add(child, parent, share)
        self.sizes[parent] += stands_for * small_bytes
        if len(self.objects) > first:
            self._children.setdefault(parent, []).append(range(first, len(self.objects)))

    def _visit(self, node: int, stride: int) -> None:
        member, stands_for = self.objects[node], self.stands_for[node]
        kind = kind_of(member)
        self.sizes[node] += stands_for * objects.size(member)
        children: list[Any]
        if type(member) is FUNCTION:
            children = [
                member.__closure__,
                member.__defaults__,
                member.__kwdefaults__,
                member.__dict__ or None,
            ]
        elif kind.tensor or kind.jax or kind.cupy:
            children = self._weigh_storage(node, member)
        elif kind.array:
            self._native.claimed.add(data_address(member))
            children = [kind.array.base.__get__(member), *self._sample(node, stride)]
        elif kind.collection and stride > 1 and objects.length(member) >= 2 * _FEWEST_SAMPLED:
            children = self._sample(node, stride)
        else:
            children = get_referents(member)
            if kind.opaque:
                self._opaque.append(node)
        self._adopt(children, node, stands_for)

    def _sample(self, node: int, stride: int) -> list[Any]:
        """Adopts evenly spaced entries of a container. Returns what else it refers to."""
        container = self.objects[node]
        if not objects.has_entries(container):
            return []
        count = objects.length(container)
        # An odd stride meets a dict's keys and values alike.
        stride = max(1, min(stride, count // _FEWEST_SAMPLED)) | 1
        sample = list(islice(objects.oldest_contents(container, sys.maxsize), 0, None, stride))
        self._adopt(sample, node, stride * self.stands_for[node])
        return [objects.namespace(container) or None]

    def _weigh_storage(self, node: int, tensor: Any) -> list[Any]:
        """Returns what the tensor keeps beside its storage."""
        address, size = objects.storage(tensor)
        if address not in self._storages:
            self._storages.add(address)
            self._native.claimed.add(address)
            self.sizes[node] += self.stands_for[node] * size
            if objects.block_on_gpu(tensor, size):
                self.on_gpu[node] = self.stands_for[node] * size
        base = kind_of(tensor).tensor
        if not base:
            return []
        if base.grad_fn.__get__(tensor) is None:
            return [objects.namespace(tensor) or None, base.grad.__get__(tensor)]
        graph = objects.graph(tensor, self._seen, _MOST_NODES)
        self._kept.append(graph)
        self.with_graph.add(node)
        self.sizes[node] += self.stands_for[node] * objects.NODE_BYTES * len(graph)
        return [saved for step in graph for saved in objects.saved_tensors(step)]

    def add_up(self) -> None:
        """Native memory comes last, so that the buffers of arrays are known to be theirs."""
        for count, node in enumerate(self._opaque):
            if count % 100 == 0 and count and self._is_out_of_time():
                self.is_complete = False
                break
            size = self.stands_for[node] * self._native.bytes_of(self.objects[node])
            self.sizes[node] += size
            self.native_bytes += size
        sizes, parents, on_gpu = self.sizes, self.parents, self.on_gpu
        for node in range(len(sizes) - 1, -1, -1):
            parent = parents[node]
            if parent != NO_PARENT:
                sizes[parent] += sizes[node]
                if node in on_gpu:
                    on_gpu[parent] = on_gpu.get(parent, 0) + on_gpu[node]

    def children(self, node: int) -> list[int]:
        """The largest first."""
        found = [child for span in self._children.get(node, ()) for child in span]
        return sorted(found, key=lambda child: -self.sizes[child])

    def way_from_root(self, node: int) -> list[int]:
        way = [node]
        while self.parents[way[-1]] != NO_PARENT:
            way.append(self.parents[way[-1]])
        return way[::-1]

    def way_to_the_bytes(self, node: int) -> list[int]:
        """Down to the object that has most of the node's bytes, or to the largest of many like ones."""
        way = [node]
        while len(way) < _LONGEST_WAY and not kind_of(self.objects[way[-1]]).tensor:
            children = self.children(way[-1])
            below = sum(self.sizes[child] for child in children)
            if below < self.sizes[way[-1]] / 2:
                break
            is_heavy = self.sizes[children[0]] >= _HEAVY_SHARE * below
            if not (is_heavy or self.is_a_container(way[-1])):
                break
            way.append(children[0])
        while len(way) > 1 and self.is_a_namespace(way[-1]):
            way.pop()
        return way

    def is_a_namespace(self, node: int) -> bool:
        parent = self.parents[node]
        return parent != NO_PARENT and self.objects[node] is objects.namespace(self.objects[parent])

    def is_a_container(self, node: int) -> bool:
        return objects.has_entries(self.objects[node]) and not self.is_a_namespace(node)

    def text_of(self, way: list[int]) -> str:
        """For example "Trial.attrs[...] -> Forest.trees[...] -> Tree". It holds no key and no value."""
        members = [self.objects[node] for node in way]
        parts: list[str] = []
        for member, label, _ in paths.steps_along(members):
            frame = paths.frame_of(member)
            if frame and label.isidentifier():
                parts = [f"{label} in {frame.f_code.co_name}()"]  # how the frame was reached says little
            elif parts and label == paths.ENTRY and objects.module_of(type(member)) == "builtins":
                parts[-1] += paths.ENTRY
            elif label.isidentifier():
                parts.append(f"{_name_of(member)}.{label}")
            else:
                parts.append(objects.describe(member) + (paths.ENTRY if label else ""))
        if len(parts) > _MOST_PARTS_SHOWN:
            parts[_MOST_PARTS_SHOWN - 1 :] = ["..."]
        return " -> ".join([*parts, objects.describe(members[-1])])


def _name_of(member: Any) -> str:
    return objects.name_of(member) if type.__subclasscheck__(type, type(member)) else objects.describe(member)


def _entries_of(member: Any) -> int:
    cls = type(member)
    if cls is list or cls is dict or cls is tuple:
        return len(member)
    kind = kind_of(member)
    return objects.length(member) if kind.collection or (kind.array and objects.has_entries(member)) else 0
