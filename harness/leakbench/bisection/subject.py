"""What is bisected: one target, in which one package changes and the rest stays still."""

import sys
from pathlib import Path

from msgspec import Struct, structs
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from leakbench.catalog import Case, Library, StackSpec, Target, case_of
from leakbench.catalog.names import Source, conda_name, same_package, source_of
from leakbench.model.terms import Index
from leakbench.runner import DEFAULTS, Settings
from leakbench.stacks import ensure_stack, own_stack, with_release
from leakbench.wording import Progress

_ON_CONDA = {"torch": ("pytorch-cpu", "pytorch")}


class Subject(Struct, frozen=True, kw_only=True):
    target: Target
    package: str
    settings: Settings
    case: Case | None  # None for a user's own function

    @classmethod
    def of(cls, target: Target, package: str, settings: Settings = DEFAULTS) -> "Subject":
        case = case_of(target)
        return cls(target=target, package=package, settings=settings, case=case)

    def on_stack_of(self, version: str) -> "Subject":
        """Uses the stack of this release for the whole search, since a case's stack may vary by release."""
        if not (self.case and self.is_under_test):
            return self
        return structs.replace(
            self, target=self.case.target(self.target.variant, version, self.target.device)
        )

    @property
    def is_under_test(self) -> bool:
        """The package is the case's own library, and not something else in its stack."""
        library = self.target.stack.library if self.target.stack else None
        names = [self.target.library, library.package if library else None]
        return any(name and same_package(name, self.package) for name in names)

    def library(self, version: str | None = None) -> Library:
        """How the package gets into the stack: from the index that supplies it now."""
        spec = self._spec
        if spec is None:
            return Library(package=self.package, version=version)
        if spec.library and self.is_under_test:
            commit = self.case.commit_of(self.target.variant, version) if self.case else None
            return spec.library.at(version, commit)
        for name in (self.package, *_ON_CONDA.get(canonicalize_name(self.package), ())):
            if any(same_package(conda_name(text), name) for text in spec.conda):
                return Library(package=name.lower(), version=version, index=Index.CONDA)
        return Library(package=self.package, version=version)

    def pinned_commits(self) -> list[str]:
        """The releases that the case pins by a commit, which no index or list of tags has."""
        pins = self.case.releases(self.target.variant) if self.case else []
        return [release for release in pins if self.library(release).commit]

    def broken(self) -> dict[str, str]:
        is_own = self.case is not None and same_package(self.case.spec.library, self.package)
        return self.case.spec.broken if self.case and is_own else {}

    def named(self, progress: Progress) -> "Subject":
        """Finds the package name of each `--with` folder or URL, by building it.

        One of them may be the bisected package itself, which each release then has to replace.
        """
        sources = filter(None, map(source_of, self._spec.pypi if self._spec else ()))
        if self._spec is None or all(source.name for source in sources):
            return self
        spec = ensure_stack(self._spec, progress).named(self._spec)
        return structs.replace(self, target=structs.replace(self.target, stack=spec))

    def prepare(self, release: str | Source, progress: Progress) -> tuple[Target, Settings]:
        """Builds what that release or local code needs, and returns what to run."""
        target, source = self.target, None
        library = self.library(release if isinstance(release, str) else None)
        if isinstance(release, Source):
            name = library.package if library.index is Index.PYPI else self.package
            source = structs.replace(release, name=name)
        if self.case and self.is_under_test:
            own = self.case.target(target.variant, library.version, target.device)
            target = structs.replace(own, env=target.env)
            if source:
                target = structs.replace(target, release=None, expectation=None)
        if self._spec is None:
            theirs = own_stack(self.settings.python or Path(sys.executable))
            python = with_release(theirs, library, progress, source)
            return target, structs.replace(self.settings, python=python)
        spec = _with_library(self._spec, library)
        if source:
            spec = structs.replace(spec, pypi=(*spec.pypi, str(source)))
        ensure_stack(spec, progress)
        return structs.replace(target, stack=spec), self.settings

    @property
    def _spec(self) -> StackSpec | None:
        """None where the user's own interpreter is to be used."""
        return None if self.settings.python else self.target.stack


def _with_library(spec: StackSpec, library: Library) -> StackSpec:
    conda = [text for text in spec.conda if not same_package(conda_name(text), library.package)]
    pypi = [_unpinned(text, library.package) for text in spec.pypi]
    if (held := spec.library) and not same_package(held.package, library.package):
        # A stack has only one `library`, so the other package becomes a plain requirement. A package that is
        # installed without dependencies, or from a repository, cannot be one, so it stays the library.
        if not held.dependencies or held.repository:
            held, library = library, held
        (conda if held.index is Index.CONDA else pypi).append(f"{held.package}=={held.version}")
    return structs.replace(spec, conda=tuple(conda), pypi=tuple(pypi), library=library)


def _unpinned(text: str, package: str) -> str:
    """The package's own requirement loses its version, and keeps its extras."""
    if source := source_of(text):
        return package + source.extras if same_package(source.name or "", package) else text
    requirement = Requirement(text)
    if not same_package(requirement.name, package):
        return text
    requirement.specifier = SpecifierSet()
    return str(requirement)
