"""conda-forge, through rattler.

Only child processes import this: rattler's threads can crash an interpreter that is shutting down.
"""

import asyncio
import os
from datetime import datetime, timedelta
from pathlib import Path

import rattler
from rattler import Gateway, MatchSpec, RepoDataRecord, Subdir, VirtualPackage, VirtualPackageOverrides

from leakbench.catalog import Library, StackSpec
from leakbench.stacks.cache import cutoff, hold_store, store

_CHANNELS = ["conda-forge"]


def main() -> None:
    """Prints the versions of the package that standard input names."""
    hold_store()
    print(*(record.version for record in builds_of(Library(package=input(), version=None))), flush=True)
    os._exit(0)


def builds_of(library: Library) -> list[RepoDataRecord]:
    query = _gateway().query(_CHANNELS, [Subdir.current(), "noarch"], [_match(library)], recursive=False)
    return [record for source in asyncio.run(query) for record in source]


def solve(spec: StackSpec) -> list[RepoDataRecord]:
    library = spec.conda_library
    wanted = [f"python {spec.python}.*", *spec.conda, *([_match(library)] if library else [])]
    solution = rattler.solve(
        _CHANNELS,
        [MatchSpec(text, strict=False) for text in wanted],  # as conda reads them: "name=1.2=build*"
        gateway=_gateway(),
        # These tell the solver of the GPU's driver. CONDA_OVERRIDE_CUDA stands in for one.
        virtual_packages=VirtualPackage.detect(VirtualPackageOverrides.from_env()),
        exclude_newer=_cutoff(spec, library),
        timestamp_policy="allow-missing",  # only the oldest packages lack one
    )
    return sorted(asyncio.run(solution), key=lambda record: record.name.normalized)


def install(records: list[RepoDataRecord], prefix: Path) -> None:
    asyncio.run(rattler.install(records, prefix, cache_dir=store() / "conda", show_progress=False))


def _cutoff(spec: StackSpec, library: Library | None) -> datetime | None:
    """Returns the latest upload time to accept.

    If the pinned release came out after the frozen date, the cutoff moves to just after that release, because
    conda splits a release into several packages that all have to be accepted.
    """
    if spec.frozen is None:
        return None
    times = (
        [build.timestamp for build in builds_of(library) if build.timestamp]
        if library and library.version
        else []
    )
    if times and min(times) > cutoff(spec.frozen):
        return min(times) + timedelta(days=7)  # one release's builds come over several days
    return cutoff(spec.frozen)


def _match(library: Library) -> str:
    return f"{library.package} =={library.version}" if library.version else library.package


def _gateway() -> Gateway:
    return Gateway(cache_dir=store() / "repodata")
