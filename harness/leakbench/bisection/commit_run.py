"""Builds and measures the commits that the search asks for, and records those that have to be skipped."""

from collections.abc import Callable

from msgspec import Struct, structs

from leakbench.bisection.commit_search import CommitAnswer, search_commits
from leakbench.bisection.commit_subject import CommitSubject
from leakbench.bisection.journal import Journal
from leakbench.bisection.run import check_device, stop_unless_its_own_fault, why_undecided
from leakbench.catalog.digest import workload_digest
from leakbench.model.terms import Verdict
from leakbench.results import Boundary, Result
from leakbench.runner import run_target, unmeasured
from leakbench.stacks import StackError
from leakbench.stacks.repository import Commit
from leakbench.stacks.trees import MissingSubmodule
from leakbench.wording import Progress, titled


class Trial(Struct, frozen=True):
    commit: Commit
    result: Result
    is_resumed: bool  # it was measured before an interruption

    @property
    def was_built(self) -> bool:
        return self.result.environment is not None


class CommitBisection(Struct, frozen=True):
    subject: CommitSubject
    answer: CommitAnswer
    trials: list[Trial]  # in the order of measuring

    @property
    def boundary(self) -> Boundary | None:
        return self.answer.boundary

    @property
    def skipped(self) -> dict[Commit, str]:
        return {
            trial.commit: why_undecided(trial.result) for trial in self.trials if not trial.result.decided
        }

    def last_trial(self, commit: str) -> Trial:
        return next(trial for trial in reversed(self.trials) if trial.commit.hash == commit)


def bisect_commits(
    subject: CommitSubject, progress: Progress, on_trial: Callable[[Trial], None]
) -> CommitBisection:
    check_device(subject.target)
    target, trials = subject.target, []
    journal = Journal(
        workload_digest(target),
        str(target.file),
        target.device,
        target.env,
        target.stack,
        subject.settings,
        subject.repository,
        subject.first.hash,
        subject.last.hash,
        subject.beneath(progress).packages,
    )

    def judge(full_hash: str) -> Verdict | None:
        commit = subject.repository.commit(full_hash)
        earlier = journal.recall(full_hash)
        result = earlier or _measure(subject, commit, titled(progress, commit.short))
        if earlier is None:
            journal.record(full_hash, result)
        trials.append(Trial(commit, result, is_resumed=earlier is not None))
        on_trial(trials[-1])
        return result.verdict if result.decided else None

    with journal:
        answer = search_commits(subject.repository, subject.first.hash, subject.last.hash, judge)
    return CommitBisection(subject, answer, trials)


def _measure(subject: CommitSubject, commit: Commit, progress: Progress) -> Result:
    try:
        target, settings = subject.prepare(commit.hash, progress)
    except (StackError, MissingSubmodule) as error:
        return unmeasured(subject.target).failed_with(StackError(str(error)))
    result = run_target(target, settings, progress)
    stop_unless_its_own_fault(result)
    if result.library is None:
        return structs.replace(result, library=subject.package)
    # In the user's interpreter, the runner takes the commit's version for a release.
    return structs.replace(result, release=target.release, expectation=target.expectation)
