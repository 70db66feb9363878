"""Walks every object that a root leads to, breadth first, and sets aside the containers that have changed.

What is reached only afterwards, through such a container, is what that container keeps. The values of
context variables and the older entries of large containers are walked last, as far as a census can afford.
"""

from __future__ import annotations

from gc import get_referents
from itertools import islice
from time import process_time

from leakbench_agent.census import contexts, object_arrays, objects
from leakbench_agent.census.objects import FUNCTION, identity, kind_of, namespace
from leakbench_agent.census.paths import FRAME, materialised, named, our_own

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

# The gaps that a walk can leave, as the series' `CensusGap` names them.
OLD_ENTRIES, DEPTH, TIME = "old-entries", "depth", "time"
# Of a larger collection only this many entries are walked at first, so that a dataset delays nothing else.
MOST_ENTRIES = 50_000
_SPARED_S = 3  # older entries are given up this much sooner, since what is found there is slow to count
_BATCH = 10_000  # the objects that are walked between two looks at the clock and the budget
# Ordinary programs are shallower than this. What goes deeper is a linked chain.
DEEPEST = 48
# A shorter one is noticed once it has grown to this, unless it is a container that was seen before.
_SHORTEST_TEXT, _SHORTEST_NEW = 256, 16
_GETTER, _METHOD, _SLOT = type(type.__dict__["__dict__"]), type(list.append), type(list.__len__)


def _is_numbered(name: object) -> bool:
    return type(name) is str and name[:1] == "_" and name[1:].isdigit()


def _may_lead_further(entry: object) -> bool:
    if type(entry) is str:
        return len(entry) >= _SHORTEST_TEXT
    return not (entry is None or type(entry) is int or type(entry) is float)


def _array_arguments(frame: Any, variables: dict[str, Any]) -> list[str]:
    """A function has these only for a moment, so they are better named by where its caller keeps them."""
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    kinds = {name: kind_of(variables[name]) for name in names if name in variables}
    return [name for name, kind in kinds.items() if kind.tensor or kind.array]


class Walk:
    def __init__(self, earlier: dict[int, int] | None, deadline: float) -> None:
        """`earlier` are the lengths at the last census, by identity. `deadline` is in CPU time."""
        self.is_first = earlier is None
        self.gaps: set[str] = set()
        self.large: list[Any] = []  # unchanged containers whose older entries have not been walked
        self.deep: list[Any] = []  # the objects at which it stopped for their depth
        self._deadline = deadline
        self._inside_holders: list[Any] = []  # the contexts that a changed container keeps
        self._context = contexts.context_type()
        self.lengths: dict[int, int] = {}
        self.changed: list[Any] = []
        self.graphs: list[Any] = []  # tensors that keep an autograd graph
        self.parents: dict[int, Any] = dict.fromkeys(map(identity, our_own()))  # of all that has been seen
        self.storages: set[int] = set()
        self.inside_a_holder = False  # there new objects are its contents, and no holders themselves
        self.earlier = self.lengths if earlier is None else earlier
        self._are_sized: dict[int, bool] = {}
        self._kept: list[Any] = []  # whatever is known by its identity must stay alive

    def from_roots(self, roots: list[Any]) -> None:
        self.parents.update(
            dict.fromkeys([*map(identity, roots), *(identity(namespace(root)) for root in roots)])
        )
        level = []
        lent: list[tuple[Any, Any]] = []
        for root in roots:
            variables = namespace(root) or named(root)
            if type(root) is FRAME:
                lent += [(root, variables.pop(name)) for name in _array_arguments(root, variables)]
            if "Out" in variables:  # IPython also gives each entry of it a name, such as _12
                variables = {name: value for name, value in variables.items() if not _is_numbered(name)}
            level += self.entered(
                [
                    value
                    for value in variables.values()
                    if type(value) is not str or len(value) >= _SHORTEST_TEXT
                ],
                root,
            )
        self.spread(level)
        self.spread([array for frame, argument in lent for array in self.entered([argument], frame)])

    def entered(self, found: Iterable[Any], parent: object) -> list[Any]:
        fresh = {identity(obj): obj for obj in found if identity(obj) not in self.parents}
        self.parents.update(dict.fromkeys(fresh, parent))
        self._kept.append(fresh)
        return list(fresh.values())

    def spread(self, level: list[Any]) -> None:
        """This loop is nearly all of a census's time, so the common types are dealt with in place."""
        parents, lengths, earlier, are_sized = self.parents, self.lengths, self.earlier, self._are_sized
        context = self._context
        found: Any
        for _ in range(DEEPEST):
            after: list[Any] = []
            add = after.append
            for obj in self._while_there_is_time(level):
                cls = type(obj)
                if cls is FUNCTION:
                    found = obj.__closure__, obj.__defaults__, obj.__kwdefaults__, obj.__dict__ or None
                elif cls is tuple and len(obj) < _SHORTEST_NEW:
                    found = obj
                elif cls is dict or cls is list:
                    key = identity(obj)
                    lengths[key] = count = len(obj)
                    if cls is list and count >= objects.FEWEST_SLOTS and obj[-1] is None:
                        count = MOST_ENTRIES  # it may be made of empty slots, which are not its length
                    is_usual = count == earlier.get(key) and count < MOST_ENTRIES
                    found = get_referents(obj) if is_usual else self._sized(obj)
                elif cls is context:
                    self._put_off(obj)
                    continue
                else:
                    is_sized = are_sized.get(identity(cls))
                    if is_sized is None:
                        is_sized = are_sized[identity(cls)] = objects.is_sized(cls)
                    found = self._sized(obj) if is_sized else get_referents(obj)
                for child in found:
                    if child is None:
                        continue
                    cls = type(child)
                    if cls is str:
                        if len(child) < _SHORTEST_TEXT:
                            continue
                    elif (
                        cls is int
                        or cls is bool
                        or cls is float
                        or cls is _GETTER
                        or cls is _METHOD
                        or cls is _SLOT
                    ):
                        continue
                    key = identity(child)
                    if key not in parents:
                        parents[key] = obj
                        add(child)
            level = after
            if not level:
                return
        self.gaps.add(DEPTH)
        if not self.inside_a_holder:
            self.deep += level

    def _while_there_is_time(self, level: list[Any]) -> Iterator[Any]:
        for start in range(0, len(level), _BATCH):
            if process_time() > self._deadline:
                self.gaps.add(TIME)
                return
            yield from level[start : start + _BATCH]

    def _put_off(self, context: object) -> None:
        """Its values are walked from their variables, which have the names that a user knows."""
        if self.inside_a_holder:
            self._inside_holders.append(context)

    def into_contexts(self) -> None:
        """Walks the values that the context variables seen so far have in any thread or task."""
        # What a growing list of tasks keeps in their contexts is that list's, and no holder itself.
        kept_by_holders = {identity(variable) for context in self._inside_holders for variable in context}
        for self.inside_a_holder in (False, True):
            level = []
            for context in contexts.all_contexts():
                for variable, value in context.items():
                    is_its_turn = (identity(variable) in kept_by_holders) == self.inside_a_holder
                    if is_its_turn and identity(variable) in self.parents:
                        level += self.entered([value], variable)
            self.spread(level)

    def into_older_entries(self, container: object, budget: int) -> int:
        """Walks a container from its oldest entry on. Returns what is left of the budget.

        Each object in an entry costs 1, and so does each object that had not been seen.
        """
        most_entries = max(0, budget)
        remaining = objects.oldest_contents(container, most_entries)
        is_complete = objects.length(container) <= most_entries
        for batch in iter(lambda: list(islice(remaining, _BATCH)), []):
            is_late = process_time() > self._deadline - _SPARED_S
            if is_late:
                self.gaps.add(TIME)
            if is_late or budget <= 0:
                is_complete = False
                break
            seen_before = len(self.parents)
            self.spread(self.entered(filter(_may_lead_further, batch), container))
            budget -= len(batch) + len(self.parents) - seen_before
        if not is_complete:
            self.gaps.add(OLD_ENTRIES)
        return budget

    def _sized(self, obj: Any) -> list[Any]:
        """Notes its length, and returns what to walk next."""
        kind, key = kind_of(obj), identity(obj)
        self.lengths[key] = count = objects.length(obj)
        if kind.cache_info:
            self.parents[identity(objects.cache_table(obj))] = obj
        if kind.tensor:
            self.storages.add(objects.storage(obj)[0])
            if not self.inside_a_holder and kind.tensor.grad_fn.__get__(obj) is not None:
                self.graphs.append(obj)
        if count != self.earlier.get(key) and self._may_hold(obj, count):
            self.changed.append(obj)
            return [] if kind.collection is type(obj) else [namespace(obj) or None]
        if count >= MOST_ENTRIES and objects.has_entries(obj):
            self.large.append(obj)
        if kind.cache_info:
            return [*objects.contents(obj, MOST_ENTRIES), namespace(obj) or None]
        if kind.array:
            if object_arrays.has_objects(kind.array, obj) and not objects.is_object_array(obj):
                self.gaps.add(OLD_ENTRIES)  # it has too many slots to read
            return [*objects.contents(obj, MOST_ENTRIES), kind.array.base.__get__(obj)]
        if kind.collection and count >= MOST_ENTRIES:
            return [*objects.contents(obj, MOST_ENTRIES), namespace(obj) or None]
        return get_referents(obj)

    def _may_hold(self, obj: object, count: int) -> bool:
        """A new object may have replaced a shorter one, as `text += line` does."""
        kind = kind_of(obj)
        if identity(obj) in materialised:
            return False
        if identity(obj) in self.earlier and kind.collection is not tuple and kind.text in (None, bytearray):
            return True
        return not self.inside_a_holder and count >= (_SHORTEST_TEXT if kind.text else _SHORTEST_NEW)

    def way_to(self, obj: object) -> list[Any]:
        """The objects from a root down to it."""
        way = [obj]
        while self.parents.get(identity(way[-1])) is not None:
            way.append(self.parents[identity(way[-1])])
        return way[::-1]
