"""The specification of a stack that holds one commit of a repository."""

from urllib.parse import quote, unquote

from msgspec import structs
from packaging.requirements import Requirement

from leakbench.catalog import StackSpec
from leakbench.catalog.names import Source, conda_name, local_path, same_package, source_of
from leakbench.stacks.repository import Repository


class CommitSpec(StackSpec, frozen=True, kw_only=True):
    """The commit is the last entry of `pypi`, so that a result records it as it does any local code."""

    # The commits whose requirements choose the other packages, the decisive one first. Commits that share
    # these share their packages.
    requirements_of: tuple[str, ...]
    dependencies: bool = True

    @property
    def source(self) -> Source:
        source = source_of(self.pypi[-1])
        assert source is not None
        return source

    @property
    def commit(self) -> str:
        return self.source.url.partition("#")[0].rpartition("@")[2]

    @property
    def repository(self) -> Repository:
        place, _, subdirectory = self.source.url.partition("#subdirectory=")
        return Repository(local_path(place.rpartition("@")[0]), unquote(subdirectory))

    @property
    def beneath(self) -> StackSpec:
        """All that it asks for but the commit."""
        return StackSpec(
            python=self.python,
            frozen=self.frozen,
            conda=self.conda,
            pypi=self.pypi[:-1],
            excludes=self.excludes,
            library=self.library,
        )


def commit_spec(
    spec: StackSpec, repository: Repository, package: str, commit: str, requirements_of: tuple[str, ...]
) -> CommitSpec:
    """Puts the commit in the place of whatever supplies `package` in `spec`."""
    library, dependencies = spec.library, True
    if library and same_package(library.package, package):
        dependencies = library.dependencies
        library = None
    pypi, extras = [], ""
    for text in spec.pypi:
        name, its_extras = _name_and_extras(text)
        if same_package(name, package):
            extras = its_extras
        else:
            pypi.append(text)
    url = f"git+{repository.root.as_uri()}@{commit}"
    if repository.subdirectory:
        url += f"#subdirectory={quote(repository.subdirectory, errors='surrogateescape')}"
    return CommitSpec(
        python=spec.python,
        frozen=spec.frozen,
        conda=tuple(text for text in spec.conda if not same_package(conda_name(text), package)),
        pypi=(*pypi, str(Source(package, extras, url, ""))),
        excludes=spec.excludes,
        library=library,
        requirements_of=requirements_of,
        dependencies=dependencies,
    )


def under_its_own_name(spec: StackSpec, package: str) -> StackSpec:
    """For a case whose library has another name on its index, as torch has on conda-forge."""
    if spec.library is None:
        return spec
    return structs.replace(spec, library=structs.replace(spec.library, package=package))


def _name_and_extras(text: str) -> tuple[str, str]:
    if source := source_of(text):
        return source.name or "", source.extras
    requirement = Requirement(text)
    if requirement.extras:
        return requirement.name, f"[{','.join(sorted(requirement.extras))}]"
    return requirement.name, ""
