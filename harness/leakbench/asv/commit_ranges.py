"""Which commits `asv run` measures. The words and the options are those of asv's manual."""

from asv.console import log

from leakbench.asv.invocation import Invocation
from leakbench.asv.planning import read_hash_file
from leakbench.errors import UsageError
from leakbench.history.commit_timeline import CommitTimeline
from leakbench.history.revisions import Revision


def commits(
    invocation: Invocation,
    branches: list[str | None],
    range_spec: str | list[str] | None,
    period_s: float | None,
) -> list[Revision]:
    """Newest first, so that `--steps` keeps the newest."""
    timeline, repo = invocation.timeline, invocation.repo
    assert isinstance(timeline, CommitTimeline)
    measured = invocation.history.commits(timeline.package)
    existing = [revision.hash for revision in timeline.revisions]
    if range_spec is None:
        hashes = [repo.get_hash_from_name(branch) for branch in branches]
    elif isinstance(range_spec, list):
        hashes = range_spec
    elif range_spec == "ALL":
        hashes = repo.get_new_branch_commits(branches, [])
    elif range_spec == "NEW":
        hashes = repo.get_new_branch_commits(branches, measured)
    elif range_spec == "EXISTING":
        hashes = existing
    elif range_spec == "TAGS":
        hashes = list(repo.get_tags().values())
    elif range_spec == "HEAD":
        hashes = [repo.get_hash_from_name("HEAD")]
    elif range_spec.startswith("HASHFILE:"):
        hashes = _known(read_hash_file(range_spec).split(), timeline)
    else:
        hashes = repo.get_hashes_from_range(range_spec)
    if period_s is not None:
        earlier = [commit for commit in existing if commit in measured] if range_spec == "NEW" else None
        hashes = repo.filter_date_period(hashes, period_s, earlier)
    if not hashes:
        raise UsageError(f"No commit is selected by {range_spec}. `asv run` alone measures the newest.")
    return sorted({timeline.find(commit) for commit in hashes}, reverse=True)


def _known(names: list[str], timeline: CommitTimeline) -> list[str]:
    hashes = []
    for name in names:
        if full_hash := timeline.repository.hash_of(name):
            hashes.append(full_hash)
        else:
            log.warning(f"Unknown commit hash {name} in input file")
    return hashes
