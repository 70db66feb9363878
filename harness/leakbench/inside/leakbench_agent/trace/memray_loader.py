"""Loads memray's extension into a measured process, without the packages that draw its reports.

Importing those would change the job: rich, for one, draws from Python's shared random numbers.
"""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

from leakbench_agent import gil

_EXTENSION = "memray._memray"
_TYPES = "typing_extensions"  # the one dependency that a tracker needs
_FOR_PROGRESS_BARS = ("rich", "rich.progress")
_ITS_IMPORTS = ("contextlib", "dataclasses", "datetime", "pathlib", "platform", "threading", "typing")
_THEIR_IMPORTS = "ast copy dis fnmatch inspect ipaddress linecache opcode token tokenize urllib weakref"
_ITS_OWN_IMPORTS = ("_destination", "_errors", "_metadata", "_stats", "_thread_name_interceptor", "_version")


def load(tools: str) -> Any:
    """The job's own memray is preferred to the one in the folder `tools`."""
    if _EXTENSION not in sys.modules:
        _refuse_hidden_modules()
        package = _unexecuted("memray", [*sys.path, tools])
        sys.modules["memray"] = package  # it looks itself up by name, from inside the job's threads
        try:
            _load_extension(package)
        except BaseException:
            sys.modules.pop(_EXTENSION, None)
            del sys.modules["memray"]
            raise
    if _TYPES not in sys.modules and not find_spec(_TYPES) and PathFinder.find_spec(_TYPES, [tools]):
        types = _unexecuted(_TYPES, [tools])
        sys.modules[_TYPES] = types
        types.__spec__.loader.exec_module(types)
    return sys.modules[_EXTENSION]


def _refuse_hidden_modules() -> None:
    """A file of the job's that is named like one of Python's would be run in its place."""
    for name in {*_ITS_IMPORTS, *_THEIR_IMPORTS.split()} - sys.modules.keys():
        spec = PathFinder.find_spec(name)
        if spec and not str(spec.origin).startswith(os.path.dirname(os.__file__)):
            raise ImportError(f"the job's own module {name} hides the standard one, which memray needs")


def _unexecuted(name: str, path: list[str]) -> Any:
    spec = PathFinder.find_spec(name, path)
    if spec is None:
        raise ImportError(f"there is no {name} for this interpreter")
    return module_from_spec(spec)


def _load_extension(package: Any) -> None:
    """No file is read while the stand-ins are in place, so that no other thread runs and finds them."""
    own = [f"memray.{name}" for name in _ITS_OWN_IMPORTS]
    for name in (*_ITS_IMPORTS, *(name for name in own if PathFinder.find_spec(name, package.__path__))):
        importlib.import_module(name)
    extension = sys.modules[_EXTENSION] = _unexecuted(_EXTENSION, package.__path__)
    stand_in = type(sys)("rich")
    vars(stand_in).update(print=print, progress=stand_in, __getattr__=lambda name: None)

    def execute() -> None:
        real = {name: sys.modules[name] for name in _FOR_PROGRESS_BARS if name in sys.modules}
        sys.modules.update(dict.fromkeys(_FOR_PROGRESS_BARS, stand_in))
        try:
            extension.__spec__.loader.exec_module(extension)
        finally:
            for name in _FOR_PROGRESS_BARS:
                del sys.modules[name]
            sys.modules.update(real)

    gil.keeping_it(execute)
    public = {name: member for name, member in vars(extension).items() if not name.startswith("_")}
    # For a job that goes on to use memray itself.
    vars(package).update(public, _memray=extension, __version__=package._version.__version__)
