"""One object's length, limit, size and kind. Only C code is called, and never a class's own methods."""

from __future__ import annotations

import ctypes
import gc
import os
import sys
from _collections import deque  # type: ignore[import-not-found]
from _operator import is_not
from itertools import chain, islice, repeat

from leakbench_agent.census import object_arrays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# As unique as id(), which takes twenty times as long once an audit hook is installed, as ours is.
identity = object.__hash__

FEWEST_SLOTS = 64
COLLECTIONS = (list, dict, set, deque, tuple)
TEXTS = (str, bytes, bytearray)
FUNCTION, MODULE = type(lambda: 0), type(sys)
_C_METHOD, _C_FUNCTION, _SLOT = type(list.append), type(len), type(FUNCTION.__dict__["__globals__"])
_HEAP_TYPE, _COLLECTED = 1 << 9, 1 << 14
# Types from these modules own no memory beyond what they report.
_TRANSPARENT = "builtins types _collections _functools _weakref _thread _datetime _decimal itertools array re"
# What an object takes beyond its `__sizeof__`: the collector's two links, and the table of its attributes.
_COLLECTOR_HEADER_BYTES, _INSTANCE_DICT_BYTES = 16, 48
# Python leaves larger objects to malloc, which puts a header before each. Both round sizes up.
_LARGEST_SMALL_OBJECT_BYTES, _MALLOC_HEADER_BYTES, _ALIGNMENT_BYTES = 512, 8, 16
# PyTorch's own records of a tensor and of a node of its graph, measured on 2.13.
_TENSOR_BYTES, NODE_BYTES = 400, 600
JAX_ARRAY_BYTES = 1600  # likewise on JAX 0.12, where some arrays take twice that
# On a GPU, the allocators round each block up to a multiple of this.
_GPU_BLOCK_BYTES, _JAX_BLOCK_BYTES = 512, 256

_get_dict = ctypes.PyDLL(None).PyObject_GenericGetDict
_get_dict.restype = ctypes.py_object
_mro_of, _flags_of, _dict_of, name_of = (
    type.__dict__[name].__get__ for name in ("__mro__", "__flags__", "__dict__", "__name__")
)


def mro_of(cls: type) -> tuple[type, ...]:
    """A type of C's has neither bases nor members until something has made it ready."""
    return _mro_of(cls) or (cls, object)


def members_of(cls: type) -> Any:
    return _dict_of(cls) or {}


def namespace(obj: object) -> dict[str, Any]:
    try:
        found = _get_dict(ctypes.py_object(obj), None)
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def attributes(obj: object) -> dict[str, Any]:
    """Its slots and its namespace."""
    found = {}
    for name, slot in kind_of(obj).slots:
        try:  # noqa: SIM105 - contextlib would slow down the start of every process
            found[name] = slot.__get__(obj)
        except AttributeError:
            pass
    found.update((name, value) for name, value in namespace(obj).items() if type(name) is str)
    return found


def other_references(listed: list[Any]) -> list[int]:
    """For each object, the references to it other than this list's."""
    listed.append(object())  # nothing else refers to it, so its count is what counting itself adds
    counts = list(map(sys.getrefcount, listed))
    listed.pop()
    own = counts.pop()
    return [count - own for count in counts]


def module_of(cls: type) -> str:
    name = members_of(cls).get("__module__")
    if type(name) is not str and not _flags_of(cls) & _HEAP_TYPE:
        name = type.__dict__["__module__"].__get__(cls)
    return name if type(name) is str else ""


def loaded(module: str, *names: str) -> Any:
    members = namespace(sys.modules.get(module))
    return next((members[name] for name in names if name in members), None)


class Kind:
    """What all objects of one type have in common."""

    def __init__(self, cls: type) -> None:
        bases = mro_of(cls)
        members = [members_of(base) for base in bases]
        ids = set(map(identity, bases))
        self.name = name_of(cls)
        self.collection: Any = next((base for base in COLLECTIONS if identity(base) in ids), None)
        self.text: Any = next((base for base in TEXTS if identity(base) in ids), None)
        arrays = loaded("numpy", "ndarray"), loaded("torch._C", "TensorBase", "_TensorBase")
        self.array: Any = arrays[0] if identity(arrays[0]) in ids else None
        self.tensor: Any = arrays[1] if identity(arrays[1]) in ids else None
        self.jax: Any = next(
            (array_type for array_type in map(_jax_array, _JAX_MODULES) if identity(array_type) in ids), None
        )
        cupy = loaded("cupy._core.core", "_ndarray_base", "ndarray")
        self.cupy: Any = cupy if identity(cupy) in ids else None
        self.buffer = any(identity(loaded(*name)) in ids for name in _BUFFERS)
        # functools.lru_cache has this, and so have JAX's caches.
        info = next((own["cache_info"] for own in members if "cache_info" in own), None)
        self.cache_info: Any = info if type(info) is _C_METHOD or name_of(type(info)) == "nb_method" else None
        self.sized = bool(
            self.collection or self.text or self.array or self.tensor or self.buffer or self.cache_info
        )
        self.slots = [
            (name, slot)
            for own in members
            for name, slot in own.items()
            if type(slot) is _SLOT and "__slots__" in own
        ]
        self.sizeof = next(own["__sizeof__"] for own in members if type(own.get("__sizeof__")) is _C_METHOD)
        self.header = 0
        if _flags_of(cls) & _COLLECTED:
            self.header += _COLLECTOR_HEADER_BYTES
        if any("__dict__" in own for own in members):
            self.header += _INSTANCE_DICT_BYTES
        self.is_leaf = cls is str or cls is int or cls is float
        # A StringIO takes one byte for each character or four, and does not say which.
        is_text_file = any(base is loaded("_io", "StringIO") for base in bases)
        is_known = self.sized or self.jax or self.cupy
        self.opaque = is_text_file or (not is_known and any(map(_is_foreign, bases)))


_BUFFERS = (("_io", "BytesIO"), ("_io", "StringIO"), ("array", "array"))
_JAX_MODULES = ("jaxlib._jax", "jaxlib.xla_extension")
_kinds: dict[int, Kind] = {}
_transparent: set[int] = set()
_sized: set[int] = set()


def _jax_array(module: str) -> Any:
    return loaded(module, "ArrayImpl")


def _is_foreign(cls: type) -> bool:
    """Whether it is written in C and may own memory that no census can weigh."""
    if not _transparent:
        for module in _TRANSPARENT.split():
            _transparent.update(map(identity, namespace(sys.modules.get(module)).values()))
        _transparent.update(
            identity(type(example)) for example in (None, iter([]), iter(range(0)), _closure_cell())
        )
    in_c = not _flags_of(cls) & _HEAP_TYPE or _has_c_members(cls)
    return in_c and identity(cls) not in _transparent and not module_of(cls).startswith("numpy")


def _has_c_members(cls: type) -> bool:
    """A class in Python may borrow a method of a built-in type, so the method must be this class's own."""
    members = members_of(cls)
    if type(members.get("__new__")) is _C_FUNCTION:
        return True
    methods: list[Any] = [member for member in members.values() if type(member) is _C_METHOD]
    return any(method.__objclass__ is cls for method in methods)


def _closure_cell(value: object = None) -> object:
    return (lambda: value).__closure__[0]  # type: ignore[index]


def is_sized(cls: type) -> bool:
    """As `Kind.sized`, but quick enough to ask of the thousands of types that are not."""
    if not _sized:
        others = loaded("numpy", "ndarray"), loaded("torch._C", "TensorBase", "_TensorBase")
        _sized.update(map(identity, (*COLLECTIONS, *TEXTS, *others, *(loaded(*name) for name in _BUFFERS))))
    return not _sized.isdisjoint(map(identity, mro_of(cls))) or (
        "cache_info" in members_of(cls) and Kind(cls).sized
    )


def kind_of(obj: object) -> Kind:
    kind = _kinds.get(identity(type(obj)))
    if kind is None:
        kind = _kinds[identity(type(obj))] = Kind(type(obj))
    return kind


def is_being_filled(obj: Any) -> bool:
    """A list that was made as `[None] * size`, as replay buffers often are."""
    return type(obj) is list and len(obj) >= FEWEST_SLOTS and obj[-1] is None and obj[-2] is None


def is_object_array(candidate: object) -> bool:
    """A NumPy array of Python objects. It is taken as a collection, whose entries are its filled slots."""
    ndarray = kind_of(candidate).array
    if not ndarray or not object_arrays.has_objects(ndarray, candidate):
        return False
    return object_arrays.slots(ndarray, candidate) <= object_arrays.MOST_SLOTS


def has_entries(candidate: object) -> bool:
    """False for a text, a buffer or an array of numbers, whose length is in bytes."""
    kind = kind_of(candidate)
    return bool(kind.collection or kind.cache_info) or is_object_array(candidate)


def slots(container: Any) -> int:
    """The places in a list or an array of objects, whether or not they are filled."""
    ndarray = kind_of(container).array
    return object_arrays.slots(ndarray, container) if ndarray else len(container)


def has_empty_slots(container: object) -> bool:
    if is_object_array(container):
        return slots(container) >= FEWEST_SLOTS and length(container) < slots(container)
    return is_being_filled(container)


def length(obj: object) -> int:
    """The entries of a collection or a cache, and the bytes of a text, a buffer or an array."""
    kind = kind_of(obj)
    if is_being_filled(obj):
        return sum(map(is_not, obj, repeat(None)))  # type: ignore[call-overload]
    if kind.collection or kind.text:
        return int((kind.collection or kind.text).__len__(obj))
    if kind.cache_info:
        return int(kind.cache_info(obj).currsize)
    if is_object_array(obj):
        return len(object_arrays.filled_slots(kind.array, obj))
    if kind.tensor:
        return storage(obj)[1]
    text_file = loaded("_io", "StringIO")
    if kind.buffer and any(base is text_file for base in mro_of(type(obj))):  # its size leaves out the text
        return 0 if text_file.closed.__get__(obj) else int(text_file.seek(obj, 0, os.SEEK_END))
    return int(kind.array.nbytes.__get__(obj) if kind.array else kind.sizeof(obj))


def declared_limit(obj: object) -> int | None:
    kind = kind_of(obj)
    if kind.cache_info:
        limit: int | None = kind.cache_info(obj).maxsize
        return None if limit == -1 else limit  # as JAX says that there is none
    if has_empty_slots(obj):
        return slots(obj)
    return deque.maxlen.__get__(obj) if kind.collection is deque else None


def size(obj: object) -> int:
    """As the allocator counts it. A tensor's storage is left out, since tensors share theirs."""
    kind = kind_of(obj)
    if kind.jax or kind.cupy:
        return JAX_ARRAY_BYTES if kind.jax else _TENSOR_BYTES
    own = max(kind.sizeof(obj), length(obj) if kind.buffer else 0) + kind.header
    if kind.tensor:
        return _allocated(own) + _TENSOR_BYTES
    return _allocated(own)


def _allocated(requested_bytes: int) -> int:
    if requested_bytes > _LARGEST_SMALL_OBJECT_BYTES:
        requested_bytes += _MALLOC_HEADER_BYTES
    return int(requested_bytes + _ALIGNMENT_BYTES - 1) // _ALIGNMENT_BYTES * _ALIGNMENT_BYTES


def own_size(obj: object) -> int:
    """The size of a container without its entries."""
    kind = kind_of(obj)
    if has_empty_slots(obj):
        return 0  # its slots were all there from the start
    table = cache_table(obj) if kind.cache_info else None
    return size(obj) + (length(obj) if kind.tensor else 0) + (size(table) if table else 0)


def _are_plain(containers: list[Any]) -> bool:
    """Whether all are lists, dicts or sets with no empty slots, which C can then count by the million."""
    for container in containers:
        cls = type(container)
        if cls is list:
            if len(container) >= FEWEST_SLOTS and container[-1] is None:
                return False
        elif cls is not dict and cls is not set:
            return False
    return True


def lengths(containers: list[Any]) -> list[int]:
    return list(map(len if _are_plain(containers) else length, containers))


def total_own_size(containers: list[Any]) -> int:
    """They must be of one type."""
    if not containers or not _are_plain(containers):
        return sum(map(own_size, containers))
    kind = kind_of(containers[0])
    sizes = list(map(kind.sizeof, containers))
    allocated = {own: _allocated(own + kind.header) for own in set(sizes)}
    return sum(map(allocated.__getitem__, sizes))


def cache_table(cache: object) -> dict[Any, Any] | None:
    tables = [
        referent
        for referent in gc.get_referents(cache)
        if type(referent) is dict and referent is not namespace(cache)
    ]
    return next((table for table in reversed(tables) if len(table) == length(cache)), None)


def newest_entries(obj: Any, most: int) -> Iterator[tuple[object, ...]]:
    """Each entry as a tuple of its objects, such as a key and a value. The value comes last."""
    kind = kind_of(obj)
    if kind.cache_info:
        table, held = cache_table(obj) or {}, gc.get_referents(obj)
        if declared_limit(obj) is None or not table:
            return newest_entries(table, most)
        # A cache with a limit lists each key, its result and, from Python 3.9, the type of its link.
        link = type(next(iter(table.values())))
        held = [referent for referent in held if referent is not link and referent is not type(obj)][
            : 2 * len(table)
        ]
        return islice(zip(table.values(), held[-2::-2], held[::-2]), most)
    if is_object_array(obj):
        positions = object_arrays.filled_slots(kind.array, obj)[::-1][:most]
        return iter(object_arrays.objects_in(kind.array, obj, positions))
    if kind.collection is dict:
        items = dict.items(obj)
        return islice(reversed(items if sys.hexversion >= 0x03080000 else list(items)), most)
    if kind.collection in (list, deque):
        return zip(islice((entry for entry in kind.collection.__reversed__(obj) if entry is not None), most))
    return zip(islice(kind.collection.__iter__(obj), most)) if kind.collection else iter(())


def contents(obj: object, most: int) -> list[object]:
    return list(chain.from_iterable(newest_entries(obj, most)))


def oldest_contents(container: Any, most: int) -> Iterator[object]:
    """The objects in the first `most` entries, in the order in which the container keeps them."""
    kind = kind_of(container)
    if kind.array:
        positions = object_arrays.filled_slots(kind.array, container)[:most]
        return chain.from_iterable(object_arrays.objects_in(kind.array, container, positions))
    if kind.collection is dict:
        return chain.from_iterable(islice(dict.items(container), most))
    if kind.collection:
        return islice(kind.collection.__iter__(container), most)
    return reversed(contents(container, most))  # a cache gives its entries in only one order


def _storage(tensor: Any) -> Any:
    base = kind_of(tensor).tensor
    return (getattr(base, "untyped_storage", None) or base.storage)(tensor)


def storage(tensor: Any) -> tuple[int, int]:
    """Its address and size. It may be an array of JAX's or CuPy's too."""
    kind = kind_of(tensor)
    try:
        if kind.jax:  # asking for its address would wait for the device, and it has no views
            return identity(tensor), kind.jax.on_device_size_in_bytes(tensor)
        if kind.cupy:
            memory = kind.cupy.data.__get__(tensor).mem
            return memory.ptr, memory.size
        data = _storage(tensor)
        return data.data_ptr(), data.size() * data.element_size()
    except Exception:  # sparse, nested, on the meta device, or deleted
        return 0, 0


def device_of(obj: Any) -> str:
    kind = kind_of(obj)
    if kind.jax:
        platform = kind.jax.platform(obj) if storage(obj)[1] else "cpu"
        return "cuda" if platform == "gpu" else str(platform)
    return "cuda" if kind.cupy else str(kind.tensor.device.__get__(obj).type) if kind.tensor else "cpu"


def block_on_gpu(obj: object, size: int) -> int:
    """What a storage of that size takes of the GPU, or 0 if it is not there."""
    unit = _JAX_BLOCK_BYTES if kind_of(obj).jax else _GPU_BLOCK_BYTES
    return -(-size // unit) * unit if device_of(obj) == "cuda" else 0


def is_in_shared_memory(tensor: Any) -> bool:
    return bool(_storage(tensor).device.type == "cpu" and _storage(tensor).is_shared())


def graph(tensor: object, seen: set[int], most: int) -> list[Any]:
    """The nodes of its autograd graph that are not in `seen`. Keep them, or their ids are used again."""
    nodes: list[Any] = []
    waiting = [kind_of(tensor).tensor.grad_fn.__get__(tensor)]
    while waiting and len(nodes) < most:
        node = waiting.pop()
        if node is not None and identity(node) not in seen:
            seen.add(identity(node))
            nodes.append(node)
            waiting += [edge[0] for edge in node.next_functions]
    return nodes


def saved_tensors(node: Any) -> list[object]:
    """The raw ones, since unpacking would run hooks. Older releases do not show them."""
    found = []
    for name in members_of(type(node)):
        if name.startswith("_raw_saved_"):
            try:  # noqa: SIM105
                found.append(getattr(node, name).data)
            except Exception:
                pass
    return [referent for referent in found if kind_of(referent).tensor]


def switch_off_overrides() -> object:
    """A subclass of Tensor could otherwise run its own code. It lasts while the returned object does."""
    switch = loaded("torch._C", "DisableTorchFunction")
    guard = switch and switch()
    if guard:
        guard.__enter__()
    return guard


def describe(obj: object) -> str:
    """Its type, with an array's shape. Never its value."""
    kind = kind_of(obj)
    base = kind.tensor or kind.array or kind.jax or kind.cupy
    if not base:
        return str(kind.name)
    dtype, device = base.dtype.__get__(obj), device_of(obj)
    name = "jax.Array" if kind.jax else f"cupy.{kind.name}" if kind.cupy else kind.name
    text = f"{name}{list(base.shape.__get__(obj))} {str(dtype)[6:] if kind.tensor else dtype.name}"
    return text if device == "cpu" else f"{text} on {device}"


def kept_by_view(obj: Any) -> int:
    """The size of the base of an array that shows under half of it, and otherwise 0."""
    kind = kind_of(obj)
    if kind.tensor:
        whole, shown = storage(obj)[1], kind.tensor.numel(obj) * kind.tensor.element_size(obj)
    elif kind.cupy:  # a small block is mostly rounding
        whole, shown = storage(obj)[1], max(_GPU_BLOCK_BYTES, kind.cupy.nbytes.__get__(obj))
    elif kind.array and not is_object_array(obj) and kind_of(kind.array.base.__get__(obj)).sized:
        whole, shown = length(kind.array.base.__get__(obj)), length(obj)
    else:
        return 0
    return whole if whole > 2 * shown else 0
