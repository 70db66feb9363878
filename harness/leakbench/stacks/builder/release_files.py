"""Chooses the files of a PyPI release that a stack can use, and finds their hashes."""

import hashlib
import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from functools import cache

from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage

from leakbench.catalog.names import local_path
from leakbench.stacks.cache import cutoff
from leakbench.stacks.listing import files_of
from leakbench.stacks.locks.model import LockedFile, PypiPin
from leakbench.stacks.model import StackError
from leakbench.stacks.sources import download

PythonVersion = tuple[int, int]

_OLDEST_GLIBC = Version("2.17")  # conda-forge's Python runs on none that is older
_GLIBC_OF_OLD_TAGS = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}


def pin_release(name: str, version: str, python: PythonVersion, frozen: date | None) -> PypiPin:
    """Pins the wheel that this machine would take and any for an older glibc, or else the source."""
    files = [file for file in usable_files(name, version, python) if _was_there(file, frozen)]
    files = [file for file in files if not file.is_yanked] or files
    if not files:
        raise StackError(f"the index lists no file of {name} {version} for this machine. Check the index.")
    wheels = [file for file in files if file.package_type == "wheel"]
    if not wheels:
        return PypiPin(name, version, (LockedFile(sha256_of(files[0])),), is_source=True)
    chosen: list[LockedFile] = []
    for wheel in wheels:
        glibc = _glibc_needed(wheel.filename)
        if glibc is None or glibc <= _OLDEST_GLIBC:
            chosen.append(LockedFile(sha256_of(wheel)))
            break
        if not chosen or glibc < Version(str(chosen[-1].glibc)):
            chosen.append(LockedFile(sha256_of(wheel), str(glibc)))
    return PypiPin(name, version, tuple(chosen))


def file_for_this_machine(pin: PypiPin) -> LockedFile | None:
    return next((file for file in pin.files if not file.glibc or Version(file.glibc) <= this_glibc()), None)


def this_glibc() -> Version:
    return Version(platform.libc_ver()[1] or "0")


def usable_files(name: str, version: str, python: PythonVersion) -> list[DistributionPackage]:
    """The wheels that fit this machine and that Python, the best first, and then the source archives."""
    files = [file for file in files_of(name) if _has_version(file, version)]
    sources = [file for file in files if file.package_type == "sdist"]
    sources.sort(key=lambda file: not file.filename.endswith(".tar.gz"))
    return [*_best_first((file for file in files if file.package_type == "wheel"), python), *sources]


def sha256_of(file: DistributionPackage) -> str:
    if listed := file.digests.get("sha256"):
        return listed.lower()
    content = local_path(file.url).read_bytes() if file.url.startswith("file:") else download(file.url)
    return hashlib.sha256(content).hexdigest()


def _best_first(wheels: Iterable[DistributionPackage], python: PythonVersion) -> list[DistributionPackage]:
    ranks, ranked = _ranks_of_tags(python), []
    for wheel in wheels:
        with suppress(InvalidWheelFilename):
            _, _, build, its_tags = parse_wheel_filename(wheel.filename)
            if fitting := [ranks[tag] for tag in its_tags if tag in ranks]:
                ranked.append(((-min(fitting), build), wheel))
    return [wheel for _, wheel in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


@cache
def _ranks_of_tags(python: PythonVersion) -> dict[tags.Tag, int]:
    interpreter = "cp{}{}".format(*python)
    abi = f"{interpreter}m" if python < (3, 8) else interpreter
    supported = [*tags.cpython_tags(python, [abi]), *tags.compatible_tags(python, interpreter)]
    return {tag: rank for rank, tag in enumerate(dict.fromkeys(supported))}


def _glibc_needed(wheel_name: str) -> Version | None:
    versions = [f"{major}.{minor}" for major, minor in re.findall(r"manylinux_(\d+)_(\d+)", wheel_name)]
    versions += [version for tag, version in _GLIBC_OF_OLD_TAGS.items() if f"{tag}_" in wheel_name]
    return min(map(Version, versions), default=None)


def _has_version(file: DistributionPackage, version: str) -> bool:
    try:
        return Version(file.version or "") == Version(version)
    except InvalidVersion:
        return False


def _was_there(file: DistributionPackage, frozen: date | None) -> bool:
    return frozen is None or file.upload_time is None or file.upload_time <= cutoff(frozen)
