"""Makes imports find the stack's build of a package, and not a source folder that comes first on the path.

Only the package's tests may come from its source folder, since a wheel often lacks them or their data.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ExtensionFileLoader, PathFinder

TYPE_CHECKING = False  # importing typing would add to every run
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_built = frozenset(os.environ.get("LEAKBENCH_BUILT_MODULES", "").split())
_prefixes = tuple(os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
_python_find_spec = PathFinder.find_spec
_collected_roots: list[str] = []  # each holds a source package from which pytest has collected
_collected_modules: set[str] = set()  # what it collected there, and the packages above that


def install() -> None:
    # A finder on sys.meta_path would not do: pytest puts its own in front, and that one asks PathFinder.
    PathFinder.find_spec = classmethod(_find_spec)  # type: ignore[assignment]


def _find_spec(
    cls: type, fullname: str, path: Any = None, target: ModuleType | None = None
) -> ModuleSpec | None:
    if fullname.partition(".")[0] in _built:
        spec = _find_built(fullname, list(sys.path if path is None else path), target)
    else:
        spec = _python_find_spec(fullname, path, target)
    if spec and fullname == "_pytest.pathlib":
        _wrap_import_path(spec.loader)
    return spec


def _find_built(name: str, path: list[Any], target: ModuleType | None) -> ModuleSpec | None:
    *parents, _ = parts = name.split(".")

    def find_under(roots: Iterable[str]) -> ModuleSpec | None:
        return _python_find_spec(name, [os.path.join(root, *parents) for root in roots], target)

    if parents and any(_is_test_code(root, parts) for root in _collected_roots):
        built = find_under(filter(_is_in_stack, sys.path))
        return built if _is_compiled(built) else _python_only(find_under(_collected_roots)) or built

    in_stack = [entry for entry in path if _is_in_stack(entry)]
    built = _python_find_spec(name, in_stack, target)
    if built and not _is_namespace(built):
        return built
    anywhere = _python_find_spec(name, [*in_stack, *(entry for entry in path if entry not in in_stack)])
    if built:  # other parts of a namespace package may lie outside the stack
        return anywhere if anywhere and _is_namespace(anywhere) else built
    if anywhere is None and (name in _collected_modules or "test" in "".join(parts[1:])):
        # The build leaves it out. A spawned worker has collected nothing, and knows only the path.
        return _python_only(find_under([*_collected_roots, *map(os.fspath, sys.path)]))
    return anywhere


def _is_in_stack(path: Any) -> bool:
    return isinstance(path, str) and path.startswith(_prefixes)


def _is_namespace(spec: ModuleSpec) -> bool:
    return not spec.has_location


def _is_compiled(spec: ModuleSpec | None) -> bool:
    return spec is not None and isinstance(spec.loader, ExtensionFileLoader)


def _python_only(spec: ModuleSpec | None) -> ModuleSpec | None:
    """A binary in a source folder is left from some other build."""
    return None if _is_compiled(spec) else spec


def _is_test_module(name: str) -> bool:
    return name == "conftest" or name.startswith("test_") or name.endswith("_test")


def _is_test_code(root: str, parts: list[str]) -> bool:
    if "tests" in parts[1:] or _is_test_module(parts[-1]):
        return True
    # `test` may also be a part of the library that helps its users to write tests, as in Django.
    if "test" not in parts[1:]:
        return False
    folder = os.path.join(root, *parts[: parts.index("test", 1) + 1])
    return os.path.isdir(folder) and any(_is_test_module(file[:-3]) for file in os.listdir(folder))


def _wrap_import_path(loader: Any) -> None:
    """pytest imports tests by their paths. That would load the source package around them, with no search."""
    execute = loader.exec_module

    def exec_module(module: Any) -> None:
        execute(module)
        original = module.import_path
        module.import_path = lambda path, **options: _import_path(original, path, options)

    loader.exec_module = exec_module


def _import_path(original: Callable[..., ModuleType], path: Any, options: dict[str, Any]) -> ModuleType:
    place = _place_in_source_package(os.path.abspath(path))
    if place is None:
        return original(path, **options)
    root, parts = place
    if parts[-1] == "conftest" and "--pyargs" in sys.argv and parts[0] in sys.argv:
        # pytest takes the package's name for a folder at first. It loads the build's conftest.py later.
        unused = type(sys)(".".join(parts))
        unused.__file__ = str(path)
        return unused
    mode = getattr(options.get("mode"), "value", options.get("mode"))
    if mode != "importlib" and _stands_alone(root, parts):
        return original(path, **options)
    if root not in _collected_roots:
        _collected_roots.append(root)
    if root not in sys.path:
        sys.path.insert(0 if mode == "prepend" else len(sys.path), root)
    if parts[-1] == "__init__":
        parts.pop()
    _collected_modules.update(".".join(parts[:length]) for length in range(2, len(parts) + 1))
    __import__(".".join(parts))
    return sys.modules[".".join(parts)]


def _place_in_source_package(file: str) -> tuple[str, list[str]] | None:
    """The folder that holds the source of a built package, and the file's dotted name from there."""
    if _is_in_stack(file):
        return None
    steps = os.path.splitext(file)[0].split(os.sep)
    for depth, name in enumerate(steps):
        root, parts = os.sep.join(steps[:depth]) or os.sep, steps[depth:]
        if name not in _built or any("." in part for part in parts):
            continue
        is_subpackage = _is_package(root) and os.path.basename(root) != "src"
        if not is_subpackage and _is_source_of_build(root, parts):
            return root, parts
    return None


def _is_source_of_build(root: str, parts: list[str]) -> bool:
    """False for a folder that only has the package's name, as the top of its checkout often does."""
    sites = list(filter(_is_in_stack, sys.path))
    if len(parts) == 1:
        spec = _python_find_spec(parts[0], sites)
        return spec is not None and spec.submodule_search_locations is None
    for length in range(1, len(parts)):  # past any namespace packages
        if any(_is_package(os.path.join(site, *parts[:length])) for site in sites):
            return _is_package(os.path.join(root, *parts[:length]))
    return False


def _stands_alone(root: str, parts: list[str]) -> bool:
    """Whether a folder without __init__.py parts the file from the package. pytest then leaves that alone."""
    are_packages = [_is_package(os.path.join(root, *parts[:length])) for length in range(1, len(parts))]
    return True in are_packages and not all(are_packages[are_packages.index(True) :])


def _is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))
