"""Which packages differ between the stacks of two results."""

from msgspec import Struct

from leakbench.results.model import Result


class PackageChange(Struct, frozen=True):
    name: str
    before: str | None
    after: str | None


def package_changes(before: Result | None, after: Result) -> tuple[PackageChange, ...] | None:
    """None where either stack was never built."""
    old, new = (_versions(result) for result in (before, after))
    if not old or not new:
        return None
    names = [name for name in old | new if old.get(name) != new.get(name)]
    names.sort(key=lambda name: ((after.library or "") not in name, name))  # the library first
    return tuple(PackageChange(name, old.get(name), new.get(name)) for name in names)


def _versions(result: Result | None) -> dict[str, str]:
    versions: dict[str, str] = {}
    for package in result.environment.packages if result and result.environment else ():
        version = f"{package.version} ({package.build})" if package.build else package.version
        # Both indexes can supply one name.
        versions[package.name] = (
            f"{versions[package.name]}, {version}" if package.name in versions else version
        )
    return versions
