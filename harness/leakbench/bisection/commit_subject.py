"""What is bisected over commits: one target, and the repository that supplies one of its packages."""

import sys
from pathlib import Path

from msgspec import Struct, structs
from packaging.utils import parse_wheel_filename

from leakbench.bisection.subject import Subject
from leakbench.catalog import Case, StackSpec, Target, Unreleased
from leakbench.catalog.names import PACKAGE, same_package
from leakbench.errors import UsageError
from leakbench.runner import Settings, stack_for
from leakbench.stacks import CommitSpec, Stack, StackError, ensure_commit_stack, own_stack
from leakbench.stacks.commit_spec import commit_spec, under_its_own_name
from leakbench.stacks.commits import NO_BYTECODE, stack_beneath, with_commit
from leakbench.stacks.project_name import stated_name
from leakbench.stacks.repository import Commit, Repository
from leakbench.stacks.trees import trees_of
from leakbench.stacks.wheels import ensure_wheel
from leakbench.wording import Progress


class CommitSubject(Struct, frozen=True, kw_only=True):
    target: Target
    settings: Settings
    repository: Repository
    package: str
    first: Commit
    last: Commit  # it descends from `first`, unless the two are on different branches
    own: Stack | None  # the user's interpreter, if that is used in place of a stack

    def beneath(self, progress: Progress) -> Stack:
        """The packages that every commit is laid over."""
        return self.own or stack_beneath(self._spec(self.last.hash), progress)

    def prepare(self, commit: str, progress: Progress) -> tuple[Target, Settings]:
        """Builds the commit, and returns what to run."""
        spec = self._spec(commit)
        if self.own:
            target = self.target
            if target.file.is_relative_to(self.repository.root):
                target = structs.replace(target, env=target.env | NO_BYTECODE)
            return target, structs.replace(self.settings, python=with_commit(self.own, spec, progress))
        ensure_commit_stack(spec, progress)
        return structs.replace(self.target, stack=spec), self.settings

    def _spec(self, commit: str) -> CommitSpec:
        if self.own:
            spec = StackSpec(python=self.own.python_version)
        else:
            assert self.target.stack is not None
            spec = self.target.stack
        return commit_spec(spec, self.repository, self.package, commit, (self.last.hash, self.first.hash))


def ends_of(repository: Repository, first_name: str, last_name: str) -> tuple[Commit, Commit]:
    """They may come in either order. An ancestor is returned first."""
    first, last = repository.commit(first_name), repository.commit(last_name)
    if first == last:
        raise UsageError(f"--from and --to are both commit {first.short}. Give two different commits.")
    fork = repository.merge_base(first.hash, last.hash)
    if fork is None:
        raise UsageError(f"{first_name} and {last_name} share no history. Give two commits that do.")
    for end in (last, first):
        trees_of(repository, end.hash)  # a missing submodule is reported before anything is built
    if fork == last.hash:
        return last, first
    return first, last


def commit_subject(
    target: Target,
    settings: Settings,
    repository: Repository,
    ends: tuple[Commit, Commit],
    package: str | None,
    release: str | None,
    progress: Progress,
) -> CommitSubject:
    """`package` and `release` are None unless the user named them."""
    first, last = ends
    stated = stated_name(repository, last)
    if package and stated and not same_package(package, stated):
        raise UsageError(f"{repository.root} holds the package {stated}, not {package}. Leave out --package.")
    package = package or stated or target.library or _built_name(target, settings, repository, ends, progress)
    PACKAGE.check(package)
    subject = Subject.of(target, package, settings).named(progress)
    target = subject.target
    if subject.case and subject.is_under_test:
        target = _without_release(subject.case, target, release or _release_at(repository, last), package)
    elif subject.case and not _has_package(target, settings, package, progress):
        raise UsageError(
            f"{repository.root} holds {package}, which {target.case} does not use. Give --repo the "
            f"repository of {target.library}."
        )
    return CommitSubject(
        target=target,
        settings=settings,
        repository=repository,
        package=package,
        first=first,
        last=last,
        own=_own_interpreter(target, settings),
    )


def _has_package(target: Target, settings: Settings, package: str, progress: Progress) -> bool:
    if (
        isinstance(target.stack, Unreleased) and settings.python is None
    ):  # only a commit can supply its library
        return False
    return stack_for(target, settings, progress).version_of(package) is not None


def _own_interpreter(target: Target, settings: Settings) -> Stack | None:
    if settings.python or target.stack is None:
        return own_stack(settings.python or Path(sys.executable))
    return None


def _built_name(
    target: Target,
    settings: Settings,
    repository: Repository,
    ends: tuple[Commit, Commit],
    progress: Progress,
) -> str:
    """For a project whose name only its build can tell. The search then uses the same wheel."""
    unnamed = CommitSubject(
        target=target,
        settings=settings,
        repository=repository,
        package="unnamed",
        first=ends[0],
        last=ends[1],
        own=_own_interpreter(target, settings),
    )
    beneath = unnamed.beneath(progress)
    for end in reversed(ends):
        try:
            wheel = ensure_wheel(repository, end.hash, beneath, None, progress)
        except StackError as error:
            failure = error
        else:
            return parse_wheel_filename(wheel.name)[0]
    raise UsageError(f"The package's name could not be found out. Give it with --package. {failure}")


def _release_at(repository: Repository, commit: Commit) -> str | None:
    version = repository.last_release(commit)
    return str(version) if version else None


def _without_release(case: Case, target: Target, release: str | None, package: str) -> Target:
    """The release only chooses the stack. What the case says of that release says nothing of a commit."""
    on_release = case.target(target.variant, release, target.device)
    assert on_release.stack is not None
    following = structs.replace(case, follows_commits=True).target(target.variant, None, target.device)
    return structs.replace(following, stack=under_its_own_name(on_release.stack, package), env=on_release.env)
