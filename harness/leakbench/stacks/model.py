"""What a stack is, once it exists."""

from pathlib import Path

from msgspec import Struct

from leakbench.catalog.names import same_package
from leakbench.errors import LeakbenchError
from leakbench.terms import Index

LOCAL_BUILD = "local"  # installed from a folder or a URL, so no index has it
WRONG_APEX = (
    "PyPI's apex is an unrelated Pyramid package, not NVIDIA's. Use conda-forge's nvidia-apex, "
    "or put NVIDIA's apex on PYTHONPATH and pass --python."
)


class Package(Struct, frozen=True, omit_defaults=True):
    name: str
    version: str
    index: Index
    build: str | None = None  # conda's build string, or LOCAL_BUILD


class Stack(Struct, frozen=True, kw_only=True):
    python: Path
    python_version: str
    packages: tuple[Package, ...]
    env: dict[str, str] = {}  # what a process needs on top of the caller's environment
    built: bool = True  # False for a user's own interpreter
    warnings: tuple[str, ...] = ()  # what may explain a failure or a skip

    def version_of(self, name: str) -> str | None:
        """Where both indexes supplied it, PyPI's is the one that Python imports."""
        same = [one for one in self.packages if same_package(one.name, name)]
        return min(same, key=lambda one: one.index is Index.CONDA).version if same else None


class Release(Struct, frozen=True):
    version: str
    yanked: bool = False


class StackError(LeakbenchError):
    """These packages cannot be installed. The message gives the reason, and the path of any log."""
