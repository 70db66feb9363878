"""What a stack is, once it exists."""

from pathlib import Path

from msgspec import Struct, structs

from leakbench.catalog import StackSpec
from leakbench.catalog.names import Source, same_package, source_of, without_login
from leakbench.errors import LeakbenchError
from leakbench.model.terms import Index
from leakbench.wording import digest

LOCAL_BUILD = "local"  # installed from a folder or a URL, so no index has it
COMPILERS = "cxx-compiler"  # the conda-forge package, which has the C compiler as well
WRONG_APEX = (
    "PyPI's apex is an unrelated Pyramid package, not NVIDIA's. In a case, set install.repository to "
    "https://github.com/NVIDIA/apex. Otherwise, put NVIDIA's apex on PYTHONPATH and pass --python."
)


class Origin(Struct, frozen=True):
    """Where code that is on no index came from. It holds no path of this machine."""

    url: str | None = None  # None for a folder, a file or a repository on this machine
    commit: str | None = None
    uncommitted: bool | None = None  # the files differed from that commit

    @property
    def text(self) -> str:
        commit = f" at commit {self.commit[:12]}" if self.commit else ""
        changes = ", with uncommitted changes" if self.uncommitted else ""
        return f"code from {self.url}" if self.url else f"local code{commit}{changes}"


class Package(Struct, frozen=True, omit_defaults=True):
    name: str
    version: str
    index: Index
    build: str | None = None  # conda's build string, or LOCAL_BUILD
    origin: Origin | None = None

    @property
    def is_local(self) -> bool:
        """Whether it came from a folder or a URL. leakbench itself does not count, as it is not measured."""
        return self.build == LOCAL_BUILD and self.name != "leakbench"

    @property
    def origin_text(self) -> str:
        return (self.origin or Origin()).text


def source_key(source: Source) -> str:
    """Stands for a URL in the cache, since any part of one may be a secret."""
    return digest(without_login(source.url))


class Stack(Struct, frozen=True, kw_only=True):
    python: Path
    python_version: str
    packages: tuple[Package, ...]
    env: dict[str, str] = {}  # what a process needs on top of the caller's environment
    built: bool = True  # False for a user's own interpreter
    warnings: tuple[str, ...] = ()  # what may explain a failure or a skip
    names: dict[str, str] = {}  # the package that each folder, file or URL turned out to be, by source_key

    def named(self, spec: StackSpec) -> StackSpec:
        """Returns `spec` with the package's name added to each folder, file or URL."""
        pypi = [
            str(structs.replace(source, name=self._name_of(source))) if source else text
            for text, source in zip(spec.pypi, map(source_of, spec.pypi), strict=True)
        ]
        return structs.replace(spec, pypi=tuple(pypi))

    def _name_of(self, source: Source) -> str | None:
        by_whole_url = self.names.get(source.url, source.name)  # as earlier releases stored it
        return self.names.get(source_key(source), by_whole_url)

    def version_of(self, name: str) -> str | None:
        """Where both indexes supplied it, PyPI's is the one that Python imports."""
        same = [package for package in self.packages if same_package(package.name, name)]
        return min(same, key=lambda package: package.index is Index.CONDA).version if same else None


class Release(Struct, frozen=True):
    version: str
    yanked: bool = False


class StackError(LeakbenchError):
    """These packages cannot be installed. The message gives the reason, and the path of any log."""


class CompilerNeeded(StackError):
    """A build called a compiler, and its stack has none."""
