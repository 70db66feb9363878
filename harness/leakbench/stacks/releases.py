"""Lists a library's releases on its index."""

import subprocess
from collections.abc import Iterable
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from leakbench.catalog import Library
from leakbench.errors import MachineError, UsageError
from leakbench.masking import mask
from leakbench.model.terms import Index
from leakbench.stacks.jobs import child_command
from leakbench.stacks.model import Release
from leakbench.stacks.specs import check_library
from leakbench.stacks.tags import release_of, tags_of

_CONDA_TIMEOUT_S = 600


def releases_of(library: Library) -> list[Release]:
    """Oldest first, pre-releases included. A release is yanked when all of its files are."""
    check_library(library)
    if library.repository:
        return _tagged_releases(library.package, library.repository)
    files = _conda_files(library.package) if library.index is Index.CONDA else _pypi_files(library.package)
    releases: dict[Version, Release] = {}
    for file in files:
        with suppress(InvalidVersion):  # it has no place in the order, and uv would not install it
            known = releases.setdefault(Version(file.version), file)
            releases[Version(file.version)] = Release(known.version, known.yanked and file.yanked)
    if not releases:
        where = "conda-forge" if library.index is Index.CONDA else "The package index"
        raise UsageError(f"{where} has no package {library.package}. Check the name.")
    return [releases[version] for version in sorted(releases)]


def _tagged_releases(package: str, repository: str) -> list[Release]:
    if not (tags := tags_of(repository)):
        raise UsageError(f"The repository of {package} has no tag that is a version. Check its URL.")
    return [Release(release_of(tags[version])) for version in sorted(tags)]


def _pypi_files(package: str) -> Iterable[Release]:
    from leakbench.stacks.listing import files_of

    return [Release(file.version, file.is_yanked) for file in files_of(package) if file.version]


def _conda_files(package: str) -> Iterable[Release]:
    argv = child_command("leakbench.stacks.conda")
    try:
        listing = subprocess.run(
            argv, input=package, capture_output=True, text=True, timeout=_CONDA_TIMEOUT_S
        )
        if not listing.returncode:
            return [Release(version) for version in listing.stdout.split()]
        why = mask(listing.stderr).strip().rpartition("\n")[2][:300]
    except subprocess.TimeoutExpired:
        why = f"no answer in {_CONDA_TIMEOUT_S} s"
    raise MachineError(f"Cannot list {package} on conda-forge ({why}). Check the network and the cache.")
