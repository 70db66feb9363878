"""Which library a leak is to be reported to, and the versions that its maintainers will ask for."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from msgspec import Struct, structs
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from leakbench.catalog import Target
from leakbench.catalog.names import same_package
from leakbench.errors import LeakbenchError
from leakbench.measure.containment import run_contained, workload_environment
from leakbench.model.attribution import Frames
from leakbench.repro.checkouts import Checkout
from leakbench.repro.excerpt import imported_modules
from leakbench.repro.pins import installed_first, packages_by_module
from leakbench.results import Result
from leakbench.results.grounds import main_holder
from leakbench.results.signature import blamed_stacks
from leakbench.stacks import Stack
from leakbench.stacks.interpreter import installed_in

# Many scripts import these without being about them, so they are blamed last.
_BYSTANDERS = ("numpy", "pytest", "py", "hypothesis")
# The native libraries inside a package, with a program that prints each one's version.
_INSIDE = {
    "h5py": "import h5py; print('HDF5', h5py.version.hdf5_version)",
    "lmdb": "import lmdb; print('LMDB', '.'.join(map(str, lmdb.version())))",
    "av": "import av; print('FFmpeg', av.ffmpeg_version_info)",
    "soundfile": "import soundfile; print('libsndfile', soundfile.__libsndfile_version__)",
    "netcdf4": "import netCDF4; print('netCDF-C', netCDF4.__netcdf4libversion__)",
    "lxml": "from lxml import etree; print('libxml2', '.'.join(map(str, etree.LIBXML_VERSION)))",
    "pillow": "from PIL import features as f; print(*[n + ' ' + str(f.version(n)) "
    "for n in ('libjpeg_turbo', 'webp', 'libtiff', 'freetype2') if f.check(n)], sep=', ')",
}
_MOST_DEPENDENCIES = 4
_PATIENCE_S = 60


class Accused(Struct, frozen=True, kw_only=True):
    name: str
    version: str | None = None  # None for a module that is not installed
    modules: tuple[str, ...] = ()
    is_local: bool = False
    beneath: tuple[str, ...] = ()  # such as "HDF5 1.14.6" and "numpy 2.4.6"

    def __str__(self) -> str:
        return " ".join(filter(None, [self.name, self.version, "(local code)" if self.is_local else ""]))


def accused_of(target: Target, result: Result, source: str, stack: Stack, of_a_test: bool) -> Accused | None:
    """Returns the library to blame, or None if none is involved or the workload itself holds the memory."""
    packages = packages_by_module(stack)
    name = target.library
    if name is None:
        modules = [
            candidate
            for candidate in _modules_in_sight(target, result, source)
            if of_a_test or candidate in packages
        ]
        module = min(modules, key=lambda candidate: candidate in _BYSTANDERS, default=None)
        if module is None or (is_held_by_the_caller(result) and not of_a_test):
            return None
        name = packages.get(module, module)
    own = canonicalize_name(name)
    return Accused(
        name=name,
        version=result.release or stack.version_of(name),
        modules=tuple(module for module, package in packages.items() if package == own) or (name,),
        is_local=any(package.is_local and package.name == own for package in stack.packages),
        beneath=(*_native_versions(own, stack, target), *_compiled_dependencies(own, stack, source)),
    )


def as_imported(accused: Accused, checkouts: Sequence[Checkout]) -> Accused:
    """A library that ran from a source folder is not the release that is installed under its name."""
    names = [checkout.package or checkout.module for checkout in checkouts]
    if accused.is_local or not any(same_package(name, accused.name) for name in names):
        return accused
    return structs.replace(accused, version=None, is_local=True)


def is_held_by_the_caller(result: Result) -> bool:
    first = main_holder(result)
    return bool(first and first.kind == "container" and first.package is None)


def called_by(target: Target, frames: Frames) -> Frames:
    """The frames between the workload's own line and the allocation."""
    return tuple(takewhile(lambda frame: not (frame.own and frame.file.endswith(target.file.name)), frames))


def _modules_in_sight(target: Target, result: Result, source: str) -> Iterator[str]:
    """The likeliest first: the holder's, those in the call stacks, and those that the workload imports."""
    holders = result.judgement.holders if result.judgement else ()
    names = [holder.package or (holder.path or "").partition(".")[0] for holder in holders if holder.accused]
    imported, stacks = imported_modules(source), blamed_stacks(result)[:1]
    names = [name for name in names if name in imported or any(holder.package == name for holder in holders)]
    for python, native in stacks:
        frames = [frame for frame in called_by(target, python) if not frame.standard]
        names += [re.split(r"[/.]", frame.file)[0] for frame in frames]
        names += [name for name in sorted(imported) if any(name in frame.function for frame in native)]
    names += [target.case.partition("/")[0]] if "-packages/" in str(target.file) else []
    names += sorted(imported, key=lambda name: -source.rfind(name))
    return (name for name in names if name and name not in sys.stdlib_module_names and name != "Python")


def _native_versions(package: str, stack: Stack, target: Target) -> list[str]:
    if package in _INSIDE:
        with suppress(LeakbenchError):  # a report can do without them
            env = workload_environment(stack.env | target.env, target.device)
            done = run_contained([str(stack.python), "-c", _INSIDE[package]], env, _PATIENCE_S)
            return done.output.strip().splitlines()[-1:] if done.returncode == 0 else []
    return []


def _compiled_dependencies(package: str, stack: Stack, source: str) -> list[str]:
    """Returns the versions of compiled packages that the library requires or the workload imports."""
    installed, packages = installed_in(installed_first(stack)), packages_by_module(stack)
    names = [packages.get(module, "") for module in sorted(imported_modules(source))]
    if package in installed:
        for text in installed[package].requirements:
            if "extra" not in text:
                with suppress(InvalidRequirement):
                    names.append(canonicalize_name(Requirement(text).name))
    compiled = [installed[name].package for name in names if name in installed and installed[name].compiled]
    texts = dict.fromkeys(f"{other.name} {other.version}" for other in compiled if other.name != package)
    return list(texts)[:_MOST_DEPENDENCIES]
