"""Names the way from a root to an object, follows such a way again, and says who owns what lies at its end.

A way is a root's name and a label for each step. All entries of a collection share one label, so that a way
holds no key of the user's data, and stands for every object that is reached alike.
"""

from __future__ import annotations

import gc
import os
import sys
from _thread import _local as _LOCAL
from itertools import islice

import leakbench_objects as objects
import leakbench_raw_files as files
from leakbench_objects import FUNCTION, MODULE, attributes, identity, kind_of, namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator
    from typing import Any

ENTRY, HIDDEN = "[...]", ""
_NAMELESS = "<iterator of a for loop>"
MOST_MATCHES = 20_000
_FRAME = type(sys._getframe())
_STANDARD = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(__file__) + os.sep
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
_WRAPPERS |= {"weakref", "weakrefset", "threading_local", "thread"}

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
    while files.exists(os.path.join(folder, "__init__.py")) and folder != os.sep:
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
            frames += [frame] * (not frame.f_code.co_filename.startswith(_OURS))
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
        return _package_of_root(root) is not None, type(root) is _FRAME, name.count(".")

    return {name: found[name] for name in sorted(found, key=rank)}


def our_own() -> list[object]:
    """What a walk must not enter."""
    modules = [module for name, module in sys.modules.items() if name.startswith("leakbench_")]
    return [*modules, *map(namespace, modules)]


def _package_of_root(root: Any) -> str | None:
    if type(root) is _FRAME:
        return package_of(root.f_code.co_filename)
    names = namespace(root)
    # In a notebook, the user's own module has no file.
    return (
        None
        if "__file__" not in names and root is sys.modules.get("__main__")
        else package_of(names.get("__file__"))
    )


def _frame_of(one: Any) -> Any:
    if type(one) is _FRAME:
        return one
    prefix = _SUSPENDED.get(kind_of(one).name) if objects.module_of(type(one)) == "builtins" else None
    return prefix and getattr(one, prefix + "frame")


def named(one: Any) -> dict[str, Any]:
    """What it holds under a name."""
    frame, kind = _frame_of(one), kind_of(one)
    if frame:
        return dict(frame.f_locals) if frame.f_locals is not frame.f_globals else {}
    found = attributes(one)
    if found:
        materialised.add(identity(namespace(one)))
    if objects.module_of(type(one)) in ("builtins", "functools"):
        found.update((name, getattr(one, name)) for name in _BUILT_IN_ATTRIBUTES.get(kind.name, ()))
    if any(base is BaseException for base in objects.mro_of(type(one))):
        names = "__traceback__", "__context__", "__cause__"
        found.update((name, BaseException.__dict__[name].__get__(one)) for name in names)
    if any(base is _LOCAL for base in objects.mro_of(type(one))):  # it has a namespace for each thread
        tables = [table for table in gc.get_referents(one) if type(table) is dict]
        for own in (own for table in tables for own in table.values() if type(own) is dict):
            found.update((name, value) for name, value in own.items() if type(name) is str)
    if type(one) is FUNCTION:
        for name, cell in zip(one.__code__.co_freevars, one.__closure__ or ()):
            found.update((name, value) for value in gc.get_referents(cell))
    return found


def children(one: Any, label: str) -> list[Any]:
    if label == ENTRY:
        return objects.contents(one, MOST_MATCHES)
    if label == HIDDEN:
        return [] if kind_of(one).collection else gc.get_referents(one)[:MOST_MATCHES]
    found = named(one)
    return [found[label]] if label in found else []


def follow(start: list[Any], labels: tuple[str, ...]) -> list[Any]:
    for label in labels:
        reached = (child for one in start for child in children(one, label))
        start = list({identity(one): one for one in islice(reached, MOST_MATCHES)}.values())
    return start


def steps_along(way: list[Any]) -> Iterator[tuple[Any, str, Any]]:
    """Each object, a label, and the next object. A namespace, a cell or a frame between is left out."""
    index = 0
    while index < len(way) - 1:
        one, names = way[index], {identity(value): name for name, value in named(way[index]).items()}
        ahead = next((n for n in (1, 2, 3) if index + n < len(way) and identity(way[index + n]) in names), 0)
        kind = kind_of(one)
        if kind.cache_info and index + 2 < len(way) and way[index + 1] is objects.cache_table(one):
            label, ahead = ENTRY, 2
        elif ahead:
            label = names[identity(way[index + ahead])]
        else:
            label = ENTRY if kind.collection or kind.cache_info else HIDDEN
        index += ahead or 1
        yield one, label, way[index]


def path_text(steps: list[tuple[Any, str, Any]], with_index: bool) -> tuple[str, str]:
    """For example "trainer.callbacks[1].history", and the function whose variable it starts from, if any."""
    text, function = "", ""
    for one, label, child in steps:
        frame, kind = _frame_of(one), kind_of(one)
        if frame and label:
            is_ours = frame.f_code.co_filename.startswith(_OURS)
            text, function = "" if is_ours else label, frame.f_code.co_name
        elif frame and not text and function:  # the workload's generator keeps it under no name
            text, function = _NAMELESS, frame.f_code.co_name
        elif not text and type(one) is not _FRAME:
            text = f"{namespace(one).get('__name__')}.{label or '__dict__'}"
        elif type(one) is FUNCTION and label in one.__code__.co_freevars:
            text, function = label, one.__name__
        elif label == ENTRY and with_index and kind.collection in (list, tuple):
            places = [
                n for n, entry in enumerate(islice(kind.collection.__iter__(one), 100)) if entry is child
            ]
            text += f"[{places[0]}]" if places else ENTRY
        else:
            text += f".{label}" if label.isidentifier() else label and ENTRY  # any other name is data
    return text, function


def _mentions(cls: type, name: str) -> bool:
    return any(type(one) is FUNCTION and name in one.__code__.co_names for one in namespace(cls).values())


def _package_of_class(cls: type) -> str | None:
    module = objects.module_of(cls)
    if _file_of(module):
        return package_of(_file_of(module))
    return None if module == "__main__" else module.partition(".")[0].lstrip("_")


def owner(steps: list[tuple[Any, str, Any]]) -> tuple[str | None, str]:
    """The package whose code made the container, or None for the user's, and the class that it is part of."""
    return next(_owners(steps), ("Python", ""))


def used_by(steps: list[tuple[Any, str, Any]]) -> str | None:
    """If Python's own library made the container, the installed package that uses it, if there is one."""
    for index, (package, _) in enumerate(_owners(steps)):
        if package is None or not _is_standard(package):
            return package if index else None
    return None


def _is_standard(package: str) -> bool:
    is_built_in = package == "Python" or {package, "_" + package} & set(sys.builtin_module_names)
    return bool(is_built_in) or any(files.exists(_STANDARD + package + end) for end in ("", ".py"))


def _owners(steps: list[tuple[Any, str, Any]]) -> Iterator[tuple[str | None, str]]:
    """The package and the class of each object on the way, from the container back to the root."""
    for one, label, _ in reversed(steps):
        frame, bases = _frame_of(one), objects.mro_of(type(one))
        if frame or type(one) is FUNCTION:
            package, cls = package_of((frame.f_code if frame else one.__code__).co_filename), ""
        elif any(base is MODULE for base in bases):
            yield _package_of_root(one), ""
            return
        elif any(base is type for base in bases):
            package, cls = _package_of_class(one), objects.name_of(one)
        else:  # a subclass of the user's may have inherited the attribute from a library
            makers = [base for base in bases if _mentions(base, label)]
            maker = makers[-1] if makers else bases[0]
            package, cls = _package_of_class(maker), objects.name_of(maker)
        if package not in _WRAPPERS:
            yield package, cls
