"""Names the way from a root to an object, follows such a way again, and says who owns what lies at its end.

A way is a root's name and a label for each step. All entries of a collection share one label, so that a way
holds no key of the user's data, and stands for every object that is reached alike.
"""

from __future__ import annotations

import gc
import os
import sys
from _operator import not_
from itertools import compress, islice

from leakbench_agent import OUR_FOLDER, raw_files
from leakbench_agent.census import contexts, objects
from leakbench_agent.census.objects import FUNCTION, MODULE, attributes, identity, kind_of, namespace
from leakbench_agent.unpatched import _local

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator
    from typing import Any, Optional

    # A package or None for the user's own code, a class if there is one, and the label of the next step.
    Owner = tuple[Optional[str], str, str]

ENTRY, HIDDEN = "[...]", ""
VALUE = ".get()"  # from a context variable to its value in each context
_NAMELESS = "<iterator of a for loop>"
_MOST_CHILDREN = 20_000
FRAME = type(sys._getframe())
_STANDARD = os.path.dirname(os.__file__) + os.sep
_SUSPENDED = {"generator": "gi_", "coroutine": "cr_", "async_generator": "ag_"}
_BUILT_IN_ATTRIBUTES = {
    "function": ("__defaults__", "__kwdefaults__"),
    "method": ("__self__", "__func__"),
    "builtin_function_or_method": ("__self__",),
    "traceback": ("tb_frame", "tb_next"),
    "partial": ("func", "args", "keywords"),
}
# These only wrap a container, so whoever made them is its owner.
_WRAPPERS = {"queue", "asyncio", "cachetools", "collections", "functools", "types", "argparse", "builtins"}
_WRAPPERS |= {"weakref", "weakrefset", "threading_local", "thread", "contextvars"}
# What is in the cells of their arrays was put there by whoever has the array or the table.
_TABLES = {"numpy", "pandas", "xarray"}

workload: list[Any] = []  # the file, and the generator that is being stepped
tests: list[tuple[str, ...]] = []  # if the workload is a test: how the paths of its suite's files begin
materialised: set[int] = set()  # namespaces, which may exist only because they were asked for


def know_tests(file: str, is_doctest: bool) -> None:
    """From now on only the tests are the user's own code. What they import is a library, wherever it lies."""
    parts = file.split(os.sep)
    folders = [os.sep.join([*parts[:depth], ""]) for depth in range(len(parts) - 1, 0, -1)]
    # Further up, a folder with such a name may hold the whole project or environment.
    top = file.rpartition("-packages/")[0] or os.getcwd()
    folders[2:] = [folder for folder in folders[2:] if not (top + os.sep).startswith(folder)]
    suite = [folder for folder in folders if folder.endswith(("/tests/", "/test/"))]
    tests[:] = [("<doctest",) if is_doctest else (file, *suite)]


def is_test_code(file: str) -> bool:
    name = os.path.basename(file)
    is_named = name == "conftest.py" or name.startswith("test_") or name.endswith("_test.py")
    return is_named or file.startswith(tests[0])


def package_of(file: object) -> str | None:
    """None for the user's own code."""
    if type(file) is not str or file.startswith("<frozen"):
        return "Python"
    if tests and is_test_code(file):
        return None
    if workload and os.path.dirname(file) == os.path.dirname(workload[0]):
        return None
    inner = file.rpartition("-packages" + os.sep)
    if inner[1] or file.startswith(_STANDARD):
        within = inner[2] if inner[1] else file[len(_STANDARD) :].replace("lib-dynload" + os.sep, "")
        return within.split(os.sep)[0].split(".")[0].lstrip("_")
    return _top_module(file) if tests else None


def _top_module(file: str) -> str:
    folder, name = os.path.split(file)
    while raw_files.exists(os.path.join(folder, "__init__.py")) and folder != os.sep:
        folder, name = os.path.split(folder)
    return name.partition(".")[0]


def _file_of(module: str) -> object:
    return namespace(sys.modules.get(module)).get("__file__")


def roots(only: Collection[str] | None = None) -> dict[str, Any]:
    """Frames and modules. The user's come first, and so win where two ways are equally short.

    With `only`, the other modules are left out, which saves touching thousands of them.
    """
    frames: list[Any] = []
    for running in workload[1:]:
        while type(running).__name__ in _SUSPENDED:
            prefix = _SUSPENDED[type(running).__name__]
            frames.append(getattr(running, prefix + "frame"))
            running = getattr(running, prefix + ("yieldfrom" if prefix == "gi_" else "await"))
    for frame in sys._current_frames().values():
        while frame is not None:
            if not frame.f_code.co_filename.startswith(OUR_FOLDER):
                frames.append(frame)
            frame = frame.f_back  # type: ignore[assignment]
    found: dict[str, Any] = {}
    for frame in filter(None, frames):
        code = frame.f_code
        if frame.f_locals is not frame.f_globals:
            found.setdefault(f"{code.co_filename}:{code.co_firstlineno}", []).append(frame)
    for name in list(sys.modules) if only is None else only:
        module = sys.modules.get(name)
        if any(base is MODULE for base in objects.mro_of(type(module))) and not name.startswith("leakbench_"):
            found[name] = [module]

    def rank(name: str) -> tuple[bool, bool, int]:
        root = found[name][0]
        return package_of_root(root) is not None, type(root) is FRAME, name.count(".")

    return {name: found[name] for name in sorted(found, key=rank)}


def our_own() -> list[object]:
    """What a walk must not enter."""
    modules = [module for name, module in sys.modules.items() if name.startswith("leakbench_")]
    return [*modules, *map(namespace, modules)]


def package_of_root(root: Any) -> str | None:
    if type(root) is FRAME:
        return package_of(root.f_code.co_filename)
    names = namespace(root)
    # In a notebook, the user's own module has no file.
    return (
        None
        if "__file__" not in names and root is sys.modules.get("__main__")
        else package_of(names.get("__file__"))
    )


def frame_of(obj: Any) -> Any:
    if type(obj) is FRAME:
        return obj
    prefix = _SUSPENDED.get(kind_of(obj).name) if objects.module_of(type(obj)) == "builtins" else None
    return prefix and getattr(obj, prefix + "frame")


def named(obj: Any) -> dict[str, Any]:
    """What it holds under a name."""
    frame, kind = frame_of(obj), kind_of(obj)
    if frame:
        return dict(frame.f_locals) if frame.f_locals is not frame.f_globals else {}
    found = attributes(obj)
    if found:
        materialised.add(identity(namespace(obj)))
    if objects.module_of(type(obj)) in ("builtins", "functools"):
        found.update((name, getattr(obj, name)) for name in _BUILT_IN_ATTRIBUTES.get(kind.name, ()))
    if any(base is BaseException for base in objects.mro_of(type(obj))):
        names = "__traceback__", "__context__", "__cause__"
        found.update((name, BaseException.__dict__[name].__get__(obj)) for name in names)
    if any(base is _local for base in objects.mro_of(type(obj))):  # it has a namespace for each thread
        tables = [table for table in gc.get_referents(obj) if type(table) is dict]
        for own in (own for table in tables for own in table.values() if type(own) is dict):
            found.update((name, value) for name, value in own.items() if type(name) is str)
    if type(obj) is FUNCTION:
        for name, cell in zip(obj.__code__.co_freevars, obj.__closure__ or ()):
            found.update((name, value) for value in gc.get_referents(cell))
    return found


def children(parent: Any, label: str, most: int = _MOST_CHILDREN) -> list[Any]:
    """Of a collection, those in the newest `most` entries."""
    if label == ENTRY:
        return objects.contents(parent, most)
    if label == VALUE:
        return contexts.values_of(parent) if contexts.is_variable(parent) else []
    if label == HIDDEN:
        kind = kind_of(parent)
        if kind.array:
            return [kind.array.base.__get__(parent)]
        return [] if kind.collection else gc.get_referents(parent)[:most]
    found = named(parent)
    return [found[label]] if label in found else []


def follow(start: list[Any], labels: tuple[str, ...], most: int) -> tuple[list[Any], bool]:
    """The objects that the labels lead to, and whether that is all of them. No step keeps over `most`."""
    reached, is_complete = start, True
    for label in labels:
        found = _entries_of(reached, most) if label == ENTRY else _children_of(reached, label, most)
        is_complete = is_complete and len(found) < most
        del found[most:]
        reached = _distinct(found)
    return reached, is_complete


def _distinct(found: list[Any]) -> list[Any]:
    if len(found) <= _MOST_CHILDREN:
        return list(dict(zip(map(identity, found), found)).values())
    # Most of a crowd have one owner, so they cannot be here twice. Finding those is much quicker.
    is_shared = [count > 1 for count in objects.other_references(found)]
    shared = list(compress(found, is_shared))
    return [*compress(found, map(not_, is_shared)), *dict(zip(map(identity, shared), shared)).values()]


def _entries_of(parents: list[Any], most: int) -> list[Any]:
    """There may be a million parents, so the common types are left to C."""
    plain, others = [], []
    for parent in parents:
        cls = type(parent)
        if cls is dict or cls is list or cls is tuple:
            plain.append(parent)
        elif cls is not str and cls is not int:
            others.append(parent)
    if sum(map(len, plain)) >= most // 2:  # a dict may give two objects for each entry
        plain, others = [], plain + others
    found = gc.get_referents(*plain)
    for parent in others:
        if len(found) >= most:
            break
        found += objects.contents(parent, most)
    return found


def _children_of(parents: list[Any], label: str, most: int) -> list[Any]:
    """Likewise. Most attributes are in an object's own namespace."""
    found: list[Any] = []
    is_attribute = label not in (HIDDEN, VALUE)
    for parent in parents:
        if type(parent) is str or type(parent) is int:
            continue
        own = namespace(parent) if is_attribute and not kind_of(parent).slots else {}
        if label in own:
            materialised.add(identity(own))
            found.append(own[label])
        else:
            found += children(parent, label, most)
        if len(found) >= most:
            break
    return found


def steps_along(way: list[Any]) -> Iterator[tuple[Any, str, Any]]:
    """Each object, a label, and the next object. A namespace, a cell or a frame between is left out."""
    index = 0
    while index < len(way) - 1:
        obj, names = way[index], {identity(value): name for name, value in named(way[index]).items()}
        ahead = next((n for n in (1, 2, 3) if index + n < len(way) and identity(way[index + n]) in names), 0)
        kind = kind_of(obj)
        if kind.cache_info and index + 2 < len(way) and way[index + 1] is objects.cache_table(obj):
            label, ahead = ENTRY, 2
        elif ahead:
            label = names[identity(way[index + ahead])]
        elif contexts.is_variable(obj):
            is_default = any(child is way[index + 1] for child in gc.get_referents(obj))
            label = HIDDEN if is_default else VALUE
        elif kind.array and way[index + 1] is kind.array.base.__get__(obj):
            label = HIDDEN
        else:
            label = ENTRY if objects.has_entries(obj) else HIDDEN
        index += ahead or 1
        yield obj, label, way[index]


def path_text(steps: list[tuple[Any, str, Any]], with_index: bool) -> tuple[str, str]:
    """For example "trainer.callbacks[1].history", and the function whose variable it starts from, if any."""
    text, function = "", ""
    for obj, label, child in steps:
        frame, kind = frame_of(obj), kind_of(obj)
        if frame and label:
            is_ours = frame.f_code.co_filename.startswith(OUR_FOLDER)
            text, function = "" if is_ours else label, frame.f_code.co_name
        elif frame and not text and function:  # the workload's generator keeps it under no name
            text, function = _NAMELESS, frame.f_code.co_name
        elif not text and type(obj) is not FRAME:
            text = f"{namespace(obj).get('__name__')}.{label or '__dict__'}"
        elif type(obj) is FUNCTION and label in obj.__code__.co_freevars:
            text, function = label, obj.__name__
        elif label == VALUE:
            text += VALUE
        elif label == ENTRY and with_index and kind.collection in (list, tuple):
            places = [
                n for n, entry in enumerate(islice(kind.collection.__iter__(obj), 100)) if entry is child
            ]
            text += f"[{places[0]}]" if places else ENTRY
        else:
            text += f".{label}" if label.isidentifier() else label and ENTRY  # any other name is data
    return text, function


def _mentions(cls: type, name: str) -> bool:
    return any(
        type(member) is FUNCTION and name in member.__code__.co_names for member in namespace(cls).values()
    )


def package_of_class(cls: type) -> str | None:
    module = objects.module_of(cls)
    if _file_of(module):
        return package_of(_file_of(module))
    return None if module == "__main__" else module.partition(".")[0].lstrip("_")


def ownership(steps: list[tuple[Any, str, Any]]) -> dict[str, str | None]:
    """Whose the container is, as the fields of that name in the series' `Container`."""
    owners = list(_owners(steps)) or [("Python", "", HIDDEN)]
    maker, cls, _ = owners[0]
    facts = {"package": maker, "part_of": cls, "used_by": None}
    if maker is None:
        return facts
    if _is_standard(maker):
        users = (package for package, _, _ in owners if package is None or not _is_standard(package))
        return {**facts, "used_by": next(users, None)}
    for package, cls, label in _objects_of_the_user(owners):
        if package == maker:
            break
        if label == HIDDEN or label.startswith("_"):
            # The user cannot get at what lies beyond, and knows only this object.
            return {"package": package, "part_of": cls, "used_by": None}
        facts["used_by"] = facts["used_by"] or package
    return facts


def _objects_of_the_user(owners: list[Owner]) -> list[Owner]:
    """The objects of installed packages from the user's own code down to the container.

    There are none if the way does not pass through that code, since it is then only one of many ways.
    """
    packages = [package for package, _, _ in owners]
    between = owners[: packages.index(None)] if None in packages else []
    return [owner for owner in reversed(between) if owner[1] and not _is_standard(owner[0] or "")]


def _is_standard(package: str) -> bool:
    is_built_in = package == "Python" or {package, "_" + package} & set(sys.builtin_module_names)
    return bool(is_built_in) or any(raw_files.exists(_STANDARD + package + end) for end in ("", ".py"))


def _owners(steps: list[tuple[Any, str, Any]]) -> Iterator[Owner]:
    """Each object on the way, from the container back to the root."""
    is_in_a_cell = objects.is_object_array(steps[-1][2])
    for parent, label, _ in reversed(steps):
        frame, bases = frame_of(parent), objects.mro_of(type(parent))
        if frame or type(parent) is FUNCTION:
            package, cls = package_of((frame.f_code if frame else parent.__code__).co_filename), ""
        elif any(base is MODULE for base in bases):
            yield package_of_root(parent), "", label
            return
        elif any(base is type for base in bases):
            package, cls = package_of_class(parent), objects.name_of(parent)
        else:  # a subclass of the user's may have inherited the attribute from a library
            makers = [base for base in bases if _mentions(base, label)]
            maker = makers[-1] if makers else bases[0]
            package, cls = package_of_class(maker), objects.name_of(maker)
        is_in_a_cell = is_in_a_cell or objects.is_object_array(parent)
        if package not in _WRAPPERS and not (is_in_a_cell and cls and package in _TABLES):
            yield package, cls, label
