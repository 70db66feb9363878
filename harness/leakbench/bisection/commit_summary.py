"""The answer of a bisection over commits, in plain words."""

from leakbench.bisection.commit_run import CommitBisection, Trial
from leakbench.bisection.search import Conclusion, Side
from leakbench.bisection.summary import other_packages
from leakbench.model.terms import Verdict
from leakbench.stacks.repository import SHORT_HASH_LENGTH, Commit
from leakbench.text.describe import outcome_text, rate_text, verdict_text
from leakbench.wording import counted

_MOST_LISTED = 20


def trial_line(trial: Trial) -> str:
    if trial.was_built:
        outcome = ", ".join(filter(None, [verdict_text(trial.result), rate_text(trial.result)]))
    else:
        outcome = "does not build"
    resumed = " (from the interrupted run)" if trial.is_resumed else ""
    return f"{trial.commit.short}: {outcome}{resumed}"


def summarise_commits(bisection: CommitBisection) -> list[str]:
    lines = _skipped_lines(bisection)
    answer, package = bisection.answer, bisection.subject.package
    if answer.before is None or answer.after is None:
        return [
            *lines,
            "Fewer than two of the commits that were tried could be judged, for the reasons above.",
        ]
    before, after = (bisection.last_trial(side.release) for side in (answer.before, answer.after))
    sides = [f"{trial.commit.short} is {outcome_text(trial.result)}" for trial in (before, after)]
    ends = {bisection.subject.first, bisection.subject.last}
    if answer.conclusion is Conclusion.ENDS_AGREE and ends & bisection.skipped.keys():
        return [
            *lines,
            f"The oldest and the newest commit that could be judged agree: {package} {sides[0]}, and "
            f"{sides[1]}. The change may be in a commit beyond them, where the search had to skip.",
        ]
    if answer.conclusion is Conclusion.ENDS_AGREE:
        return [
            *lines,
            f"Both ends agree: {package} {sides[0]}, and {sides[1]}. Check that the workload uses {package}, "
            "or try a wider range with --from and --to.",
        ]
    if answer.conclusion is Conclusion.UNCONFIRMED:
        return [
            *lines,
            f"The verdict seemed to change between {before.commit.short} and {after.commit.short}, but a "
            "second run did not confirm it. Raise --steps, and try again.",
        ]
    lines += [f"{package} {side}." for side in sides]
    lines += other_packages(before.result, after.result, package)
    change = _change_text(answer.before, answer.after)
    repository = bisection.subject.repository
    if len(answer.suspects) == 1:
        files = repository.changed_files(after.commit)
        kind = "merge" if len(after.commit.parents) > 1 else "commit"
        return [
            *lines,
            f"{change} by {kind} {after.commit.hash}. A second run confirmed both sides.",
            f"  {after.commit.subject}",
            f"It changed {counted(len(files), 'file')}{':' if files else '.'}",
            *_listed(files[:_MOST_LISTED], len(files)),
        ]
    suspects = [_one_line(repository.commit(commit)) for commit in answer.suspects[-_MOST_LISTED:]]
    span = "..".join(side.release[:SHORT_HASH_LENGTH] for side in (answer.before, answer.after))
    return [
        *lines,
        f"{change} in {span}. A second run confirmed both sides.",
        f"Because commits were skipped, it may be any of these {len(answer.suspects)}:",
        *_listed(suspects, len(answer.suspects)),
    ]


def _skipped_lines(bisection: CommitBisection) -> list[str]:
    """One for each reason, since neighbouring commits often fail alike."""
    by_reason: dict[str, list[str]] = {}
    for commit, reason in bisection.skipped.items():
        by_reason.setdefault(reason, []).append(commit.short)
    return [f"Skipped {', '.join(commits)}: {reason}" for reason, commits in by_reason.items()]


def _change_text(before: Side[str, Verdict], after: Side[str, Verdict]) -> str:
    if after.value is Verdict.LEAK:
        return "The leak was introduced"
    if before.value is Verdict.LEAK:
        return "The leak was fixed"
    return f"The verdict was changed from {before.value} to {after.value}"


def _one_line(commit: Commit) -> str:
    return f"{commit.short} {commit.subject}"


def _listed(shown: list[str], total: int) -> list[str]:
    lines = [f"  {text}" for text in shown]
    if total > len(shown):
        lines.append(f"  and {total - len(shown):,} more")
    return lines
