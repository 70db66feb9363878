"""Turns stored results back into targets, on exactly the packages that they recorded."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from leakbench.catalog import Library, StackSpec, Target, function_target, load_case
from leakbench.catalog.names import same_package, source_of
from leakbench.errors import UsageError
from leakbench.results import Result, read_results
from leakbench.results.packages import local_packages
from leakbench.results.reuse import is_current
from leakbench.stacks import exact_spec
from leakbench.wording import Progress, silent


def replay_targets(
    file: Path, names: Sequence[str], code: Sequence[str] = (), warn: Progress = silent
) -> tuple[list[Target], list[UsageError]]:
    """Returns targets for the results that `names` select, or for all, and an error for each that fails.

    `code` lists the folders, files or URLs that supply the local code which the results measured.
    """
    if not all(map(source_of, code)):
        raise UsageError(
            "--replay takes package versions from its file, so --with only accepts local code. Give it a "
            "folder, a wheel or a URL."
        )
    results = [
        result for result in read_results(file) if not names or {result.case, result.name} & set(names)
    ]
    recorded = [result for result in results if result.environment and result.environment.packages]
    if not recorded:
        wanted = f" for {', '.join(names)}" if names else ""
        raise UsageError(
            f"{file} records no packages{wanted}. Replay a file written by `leakbench run` or `leakbench "
            "check`."
        )
    targets, errors = [], []
    for result in recorded:
        try:
            targets.append(_target(result, file.parent, code, warn))
        except UsageError as error:
            errors.append(UsageError(f"{file}: cannot replay {result.name}: {error}"))
    return targets, errors


def _target(result: Result, folder: Path, code: Sequence[str], warn: Progress) -> Target:
    environment = result.environment
    assert environment is not None
    if result.workload is None:
        target = load_case(result.case).target(result.variant, result.release, result.device)
    else:
        # A result that was passed on has its workload beside it, or in the current folder.
        path, _, function = result.workload.rpartition(":")
        places = [folder / path, folder / Path(path).name, Path(Path(path).name)]
        file = next((place for place in places if place.is_file()), places[0])
        target = function_target(f"{file}:{function}", result.device)
    if result.workload_digest and not is_current(result, target):
        warn(f"warning: the workload of {result.name} has changed since. It is replayed as it is now.")
    spec = exact_spec(environment.stack, environment.packages, environment.python)
    local = local_packages(result)
    if library := _from_the_cases_repository(environment.stack, target):
        spec = structs.replace(spec, library=library)
        local = [package for package in local if not same_package(package.name, library.package)]
    # A user's own interpreter may hold local packages that the workload never imports.
    needed = [
        package for package in local if environment.stack or same_package(package.name, result.library or "")
    ]
    if needed and not code:
        raise UsageError(
            f"it measured {needed[0].name} as {needed[0].origin_text}, which no package index has. Pass "
            "that code's folder, wheel or URL to --with."
        )
    if not code:
        for package in local:
            lacking = f"{package.name}, which was {package.origin_text}"
            warn(f"warning: {result.name} is replayed without {lacking}. Add it with --with.")
    pypi = (*spec.pypi, *(str(source_of(text)) for text in code if local))
    return structs.replace(
        target, stack=structs.replace(spec, pypi=pypi, needed=tuple(package.name for package in needed))
    )


def _from_the_cases_repository(recorded: StackSpec | None, target: Target) -> Library | None:
    """Takes the URL and any commit from the case, because a result file from someone else is not trusted."""
    was, now = (spec.library if spec else None for spec in (recorded, target.stack))
    if was and was.repository and was.version and now and now.repository:
        return structs.replace(now, version=was.version)
    return None
