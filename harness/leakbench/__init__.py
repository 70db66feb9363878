"""Reproducible memory-leak benchmarks.

The public surface is the `leakbench` command, its files, the pytest plugin and the names in `__all__`.
The modules are private.
"""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Checked", "Held", "Holders", "LeakbenchError", "check", "holders"]

if TYPE_CHECKING:
    from leakbench.api import Checked, check
    from leakbench.errors import LeakbenchError
    from leakbench.live import Held, Holders, holders
else:

    def __getattr__(name: str) -> object:
        """Imports the public names on first use, so that the command and the pytest plugin start quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'leakbench' has no attribute {name!r}")
        from importlib import import_module

        module = "live" if name in ("Held", "Holders", "holders") else "api"
        return getattr(import_module(f"leakbench.{module}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
