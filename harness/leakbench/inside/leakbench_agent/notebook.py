"""The cells of IPython, if the process runs it. Only plain data is read, so that none of its code runs."""

from __future__ import annotations

import sys

from leakbench_agent.census.objects import loaded, namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# What IPython adds to the user's variables, beside `Out` and the names that begin with "_".
_ITS_NAMES = ("In", "get_ipython", "exit", "quit", "open")


def _shell() -> dict[str, Any]:
    """Its attributes."""
    shell = namespace(loaded("IPython.core.interactiveshell", "InteractiveShell")).get("_instance")
    return {**namespace(shell).get("_trait_values", {}), **namespace(shell)}


def outputs() -> dict[int, object] | None:
    """`Out`: the result of each cell, by its number."""
    found = namespace(sys.modules.get("__main__")).get("_oh")
    return found if _shell() and type(found) is dict else None


def is_ipythons(name: str) -> bool:
    """Whether IPython has made this variable, as another name for something that it keeps."""
    return name in _ITS_NAMES or name.strip("_0123456789") in ("", "i", "ii", "iii", "ih", "oh", "dh")


def cells() -> dict[str, tuple[int, str]]:
    """The number and the text of each cell, by the name of the file that its code claims to be from."""
    numbers = namespace(_shell().get("compile")).get("_filename_map", {}).copy()
    sources = namespace(sys.modules.get("linecache")).get("cache", {})
    return {file: (number, "".join(sources.get(file, ((),) * 3)[2])) for file, number in numbers.items()}
