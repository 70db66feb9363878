"""What `leakbench init` writes, for releases or for a repository's commits, and what is left to the user."""

import os
import re
import shlex
import sys
from pathlib import Path

from asv.config import Config
from asv.util import UserError
from msgspec import Struct
from packaging.utils import canonicalize_name, parse_wheel_filename

from leakbench.asv import workflows
from leakbench.asv.commit_repository import COMMITS
from leakbench.asv.configuration import own_settings
from leakbench.asv.project import CONFIGURATION, HISTORY, project_files, write_missing
from leakbench.catalog import load_cases
from leakbench.catalog.find import is_built_in, own_roots
from leakbench.catalog.names import PACKAGE, same_package
from leakbench.errors import LeakbenchError, UsageError
from leakbench.history.commit_timeline import cases_of_package
from leakbench.stacks import own_stack
from leakbench.stacks.project_name import stated_name
from leakbench.stacks.repository import Repository
from leakbench.stacks.trees import trees_of
from leakbench.stacks.wheels import ensure_wheel
from leakbench.wording import Progress

_CASES = "cases"
_CASES_IN_CI = "leakbench-cases"  # where a workflow looks for cases that are not yet in its repository
_ON_GITHUB = re.compile(r"github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")


class SetUp(Struct, frozen=True):
    written: list[Path]
    first_run: list[str]  # commands
    left_to_do: list[str]  # sentences


def set_up_releases(folder: Path) -> SetUp:
    _refuse_other_project(folder, None, None)
    top, roots = _top_of(folder), own_roots()
    has_own_cases = any(not is_built_in(case.folder) for case in load_cases()[0])
    settings = {"leakbench": {"cases": [_relative(root, folder) for root in roots]}} if roots else {}
    in_ci = [_relative(root, top) for root in roots if root.is_relative_to(top)]
    left_to_do = _to_enable_workflows(folder, top)
    if len(in_ci) < len(roots):
        in_ci.append(_CASES_IN_CI)
        left_to_do.append(f"The workflow looks for your cases in {top / _CASES_IN_CI}. Copy them there.")
    written = write_missing(folder, project_files(settings=settings), workflows.release_workflows(in_ci))
    if has_own_cases:
        command = "asv run      # your own cases"
    else:
        command = "asv run lmdb      # or another library from `leakbench list`; `asv run` alone runs all"
    return SetUp(written, [*_exports(folder), command], left_to_do)


def set_up_commits(folder: Path, repository: Repository, named: str | None, progress: Progress) -> SetUp:
    package = _package_of(repository, named, progress)
    _refuse_other_project(folder, package, repository)
    own_folder, top = folder.resolve() / _CASES, repository.root
    roots = list(dict.fromkeys([own_folder, *own_roots()]))
    settings = {
        "project": package,
        "dvcs": COMMITS,
        "branches": ["HEAD"],
        "repo": _relative(top, folder),
        "repo_subdir": repository.subdirectory,
        "leakbench": {"package": package, "cases": [_relative(root, folder) for root in roots]},
    }
    if on_github := _ON_GITHUB.search(repository.answer("remote", "get-url", "origin")):
        settings["show_commit_url"] = f"https://github.com/{on_github[1]}/commit/"

    cases = cases_of_package(load_cases()[0], package)
    has_cases = bool(cases) or any(own_folder.glob("*/case.toml"))
    in_ci = [_relative(root, top) for root in roots if root.is_relative_to(top)]
    left_to_do = _to_enable_workflows(folder, top)
    outside = [case for case in cases if not is_built_in(case.folder) and not case.folder.is_relative_to(top)]
    if outside or not (in_ci or cases):
        in_ci.append(_CASES_IN_CI)
        left_to_do.append(f"The workflows look for your cases in {top / _CASES_IN_CI}. Copy them there.")
    if not has_cases:
        left_to_do.insert(
            0, f"No case measures {package} yet. {folder / _CASES / 'README.md'} shows how to write one."
        )

    extras = workflows.commit_workflows(package, f"./{repository.subdirectory}", in_ci)
    extras[f"{HISTORY}/.gitignore"] = "*\n"
    if not own_folder.exists():
        extras[f"{_CASES}/README.md"] = workflows.cases_readme(package)
    written = write_missing(folder, project_files(settings=settings), extras)
    commands = [
        *_exports(folder),
        "asv run      # the commit that is checked out",
        "asv continuous HEAD~1 HEAD      # exits with 1 if the second has a new leak",
    ]
    return SetUp(written, commands, left_to_do)


def _package_of(repository: Repository, named: str | None, progress: Progress) -> str:
    head = repository.commit("HEAD")
    stated = stated_name(repository, head)
    trees_of(repository, head.hash)  # a missing submodule is reported now
    if named and stated and not same_package(named, stated):
        raise UsageError(f"{repository.root} holds the package {stated}, not {named}. Leave out --package.")
    if package := stated or named:
        PACKAGE.check(package)
        return canonicalize_name(package)
    try:
        wheel = ensure_wheel(repository, head.hash, own_stack(Path(sys.executable)), None, progress)
    except LeakbenchError as error:
        raise UsageError(
            f"The package's name could not be found out. Give it with --package. {error}"
        ) from None
    return parse_wheel_filename(wheel.name)[0]


def _stored_configuration(folder: Path) -> Config | None:
    try:
        return Config.load(str(folder / CONFIGURATION))
    except (UserError, ValueError, OSError):  # there is none, or one that `write_missing` refuses or leaves
        return None


def _refuse_other_project(folder: Path, package: str | None, repository: Repository | None) -> None:
    conf = _stored_configuration(folder)
    if conf is None or conf.dvcs not in ("timeline", COMMITS):
        return
    followed = own_settings(conf).package
    is_same_place = repository is None or (folder / conf.repo).resolve() == repository.root
    if followed != package or not is_same_place:
        what = f"the commits of {followed} in {conf.repo}" if followed else "releases"
        raise UsageError(f"{folder} already follows {what}. Choose another folder.")


def _exports(folder: Path) -> list[str]:
    """For folders of cases that an earlier `init` did not record."""
    conf = _stored_configuration(folder)
    recorded = {(folder / name).resolve() for name in own_settings(conf).cases} if conf else set()
    if recorded.issuperset(own_roots()):
        return []
    return [f"export LEAKBENCH_CASES={shlex.quote(os.pathsep.join(map(str, own_roots())))}"]


def _to_enable_workflows(folder: Path, top: Path) -> list[str]:
    sentences = []
    if folder.resolve() != top:
        sentences.append(
            f"GitHub reads workflows only at the top of a repository. Copy those in "
            f"{folder / workflows.WORKFLOWS} to {top / workflows.WORKFLOWS}."
        )
    if workflows.own_requirement() is None:
        sentences.append(
            "On GitHub, set the repository variable LEAKBENCH_REQUIREMENT to leakbench's git URL, as pip "
            "takes it. The workflows install that."
        )
    return sentences


def _top_of(folder: Path) -> Path:
    """The top of the checkout that the folder is in. Otherwise it is taken to become one itself."""
    inner = folder.resolve()
    return next((outer for outer in [inner, *inner.parents] if (outer / ".git").exists()), inner)


def _relative(path: Path, start: Path) -> str:
    return os.path.relpath(path, start.resolve())
