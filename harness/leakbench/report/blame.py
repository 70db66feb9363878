"""The commit that a draft names as the beginning or the end of its leak."""

from msgspec import Struct

from leakbench.bisection.commit_run import CommitBisection
from leakbench.catalog import Case, KnownCommit
from leakbench.model.terms import Verdict


class Blame(Struct, frozen=True, kw_only=True):
    is_fix: bool
    commits: tuple[KnownCommit, ...]  # several if skipped commits hide which one it was


def blames_in_case(case: Case | None, variant: str) -> tuple[Blame, ...]:
    if case is None:
        return ()
    settings, blames = case.variant(variant), []
    if settings.began_in:
        blames.append(Blame(is_fix=False, commits=(settings.began_in,)))
    if settings.fixed_in:
        blames.append(Blame(is_fix=True, commits=(settings.fixed_in,)))
    return tuple(blames)


def blame_of(bisection: CommitBisection) -> Blame:
    """For a bisection that found where a leak began or ended."""
    repository, answer = bisection.subject.repository, bisection.answer
    assert answer.after is not None
    known = [
        KnownCommit(commit=commit.hash, subject=commit.subject, files=tuple(repository.changed_files(commit)))
        for commit in map(repository.commit, answer.suspects)
    ]
    return Blame(is_fix=answer.after.value is not Verdict.LEAK, commits=tuple(known))
