"""conda-forge, through rattler.

Only child processes import this: rattler's threads can crash an interpreter that is shutting down.
"""

import asyncio
import os
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

import rattler
from rattler import (
    Gateway,
    MatchSpec,
    PackageRecord,
    RepoDataRecord,
    Subdir,
    VirtualPackage,
    VirtualPackageOverrides,
)
from rattler.exceptions import InstallerError

from leakbench.catalog import Library, StackSpec
from leakbench.errors import MachineError
from leakbench.stacks.cache import cutoff, hold_store, store
from leakbench.stacks.locks.model import LOCK_AGAIN, WITHOUT_THE_LOCK, CondaPin
from leakbench.stacks.model import StackError

_CHANNELS = ["conda-forge"]


def main() -> None:
    """Prints the versions of the package that standard input names."""
    hold_store()
    print(*(record.version for record in builds_of(Library(package=input(), version=None))), flush=True)
    os._exit(0)


def builds_of(library: Library) -> list[RepoDataRecord]:
    return _query([_match(library)])


def _query(specs: Sequence[str]) -> list[RepoDataRecord]:
    query = _gateway().query(_CHANNELS, [Subdir.current(), "noarch"], specs, recursive=False)
    return [record for source in asyncio.run(query) for record in source]


def solve(spec: StackSpec) -> list[RepoDataRecord]:
    library = spec.conda_library
    wanted = [f"python {spec.python}.*", *spec.conda, *([_match(library)] if library else [])]
    solution = rattler.solve(
        _CHANNELS,
        [MatchSpec(text, strict=False) for text in wanted],  # as conda reads them: "name=1.2=build*"
        gateway=_gateway(),
        virtual_packages=_virtual_packages(),
        exclude_newer=_cutoff(spec, library),
        timestamp_policy="allow-missing",  # only the oldest packages lack one
    )
    return sorted(asyncio.run(solution), key=lambda record: record.name.normalized)


def install(records: list[RepoDataRecord], prefix: Path) -> None:
    asyncio.run(rattler.install(records, prefix, cache_dir=store() / "conda", show_progress=False))


def install_locked(pins: Sequence[CondaPin], prefix: Path) -> None:
    """Nothing is solved, so a later patch to a package's listed dependencies cannot break a lock."""
    listed = _query([f"{pin.name} =={pin.version} {pin.build}" for pin in pins])
    records = [_locked_record(pin, listed) for pin in pins]
    _check_machine(records)
    try:
        install(records, prefix)
    except InstallerError as error:
        for pin, record in zip(pins, records, strict=True):
            if record.file_name not in str(error):
                continue
            if re.search(r"(?i)(?:hash|checksum) mismatch", str(error)):
                raise _changed(pin) from error
            if re.search(r"client error \((?:404|410)\b", str(error)):
                raise _gone(pin) from error
        raise


def _locked_record(pin: CondaPin, listed: Sequence[RepoDataRecord]) -> RepoDataRecord:
    builds = [record for record in listed if record.name.normalized == pin.name]
    for record in builds:
        if record.sha256 == bytes.fromhex(pin.sha256):
            return record
    raise _changed(pin) if builds else _gone(pin)


def _changed(pin: CondaPin) -> StackError:
    return StackError(f"the locked file of {pin.title} has changed on conda-forge. {LOCK_AGAIN}")


def _gone(pin: CondaPin) -> StackError:
    return StackError(f"the locked file of {pin.title} is gone from conda-forge. {LOCK_AGAIN}")


def _check_machine(records: Sequence[RepoDataRecord]) -> None:
    """A package states what it needs of the machine as a dependency, such as `__glibc >=2.28`."""
    offered = [
        PackageRecord(package.name, str(package.version), package.build_string, 0, "noarch")
        for package in map(VirtualPackage.into_generic, _virtual_packages())
    ]
    for record in records:
        for need in record.depends:
            if need.startswith("__") and not any(map(MatchSpec(need, strict=False).matches, offered)):
                raise MachineError(
                    f"the locked {record.name.normalized} {record.version} needs {need.lstrip('_')}, which "
                    f"this machine lacks. Use another machine or a container, or {WITHOUT_THE_LOCK}."
                )


def _virtual_packages() -> list[VirtualPackage]:
    """These tell of the machine, such as its GPU's driver. CONDA_OVERRIDE_CUDA stands in for one."""
    return VirtualPackage.detect(VirtualPackageOverrides.from_env())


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
