"""Which packages of a result are local code, and which differ between the stacks of two results."""

from msgspec import Struct

from leakbench.results.runs import Result
from leakbench.stacks.model import Package


class PackageChange(Struct, frozen=True):
    name: str
    before: str | None
    after: str | None


def local_packages(result: Result) -> list[Package]:
    return (
        [package for package in result.environment.packages if package.is_local] if result.environment else []
    )


def package_changes(before: Result | None, after: Result) -> tuple[PackageChange, ...] | None:
    """None where either stack was never built."""
    old, new = (_versions(result) for result in (before, after))
    if not old or not new:
        return None
    names = [name for name in old | new if old.get(name) != new.get(name)]
    names.sort(key=lambda name: ((after.library or "") not in name, name))  # the library first
    return tuple(PackageChange(name, old.get(name), new.get(name)) for name in names)


def _versions(result: Result | None) -> dict[str, str]:
    if not (result and result.environment):
        return {}
    versions: dict[str, str] = {}
    for package in result.environment.packages:
        version = f"{package.version} ({package.build})" if package.build else package.version
        # Both indexes can supply one name.
        versions[package.name] = (
            f"{versions[package.name]}, {version}" if package.name in versions else version
        )
    return versions
