"""Keeps one tracking issue for each recent finding: `python -m leakbench.nightly.issues DIR`.

It writes only to the repository that GitHub Actions names in the environment, never upstream.
"""

import os
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import requests
import typer

from leakbench.errors import LeakbenchError, UsageError
from leakbench.history.store import History
from leakbench.masking import mask
from leakbench.nightly.ledger import RECENT, NightlyFinding, findings_since
from leakbench.nightly.shards import read_plan
from leakbench.nightly.summary import finding_blocks, leak_blocks, literal, within_limit
from leakbench.nightly.sweeps.findings import SweepFinding, leaks_since
from leakbench.program import exit_on_any_error, run_program
from leakbench.wording import printable

BODY_LIMIT_BYTES = 65_000  # GitHub holds 65,536 characters
FLOOD = 5  # more findings than this in one night probably have one cause, so they share one issue
_PAGE = 100
_VARIABLES = ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN")
_REMEDIES: dict[int | str, str] = {
    401: "GITHUB_TOKEN is wrong or has expired. Pass the job's own `github.token`.",
    403: "Give the job `issues: write`. If it has that, GitHub is limiting requests: try again later.",
    404: "Check GITHUB_REPOSITORY, and that the token may see that repository.",
    410: "Issues are turned off in this repository. Turn them on under Settings, General, Features.",
}


def issues_for(findings: Sequence[NightlyFinding], leaks: Sequence[SweepFinding] = ()) -> dict[str, str]:
    """Bodies by title. Where a title recurs, the latest finding gives the body."""
    issues = _by_title(
        [(finding.night, finding.title, finding_blocks(finding)) for finding in findings],
        "Many cases changed",
    )
    issues |= _by_title(
        [(leak.night, leak.title, leak_blocks(leak)) for leak in leaks], "Sweeps found many leaks"
    )
    return {
        mask(printable(title)): within_limit(blocks, BODY_LIMIT_BYTES) for title, blocks in issues.items()
    }


def _by_title(findings: Sequence[tuple[date, str, list[str]]], flood: str) -> dict[str, list[str]]:
    issues = {}
    for night in sorted({day for day, _, _ in findings}):
        of_night = [(title, blocks) for day, title, blocks in findings if day == night]
        if len(of_night) > FLOOD:
            titles = "\n".join(f"- {literal(title)}" for title, _ in of_night)
            details = [block for title, blocks in of_night for block in (f"## {literal(title)}", *blocks)]
            issues[f"{flood} on {night}"] = [titles, *details]
        else:
            issues.update(of_night)
    return issues


class Tracker:
    def __init__(self, api_url: str, repository: str, token: str) -> None:
        self._url = f"{api_url.rstrip('/')}/repos/{repository}/issues"
        self._headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}

    def keep(self, issues: dict[str, str]) -> Iterator[str]:
        """Yields a line for each issue that it opens or updates. One that is up to date stays as it is."""
        existing = {issue["title"]: issue for issue in self._issues()} if issues else {}
        for title, body in issues.items():
            issue = existing.get(title)
            if issue is None:
                self._call("POST", "", json={"title": title, "body": body})
                yield f"Opened: {title}"
            elif (issue["body"] or "").split() != body.split():
                self._call("PATCH", f"/{issue['number']}", json={"body": body, "state": "open"})
                yield f"Updated: {title}"

    def _issues(self) -> Iterator[dict[str, Any]]:
        for page in count(1):
            listed = self._call("GET", "", params={"state": "all", "per_page": _PAGE, "page": page})
            yield from (issue for issue in listed if "pull_request" not in issue)
            if len(listed) < _PAGE:
                return

    def _call(self, method: str, path: str, **options: Any) -> Any:
        try:
            response = requests.request(
                method, self._url + path, headers=self._headers, timeout=60, **options
            )
            response.raise_for_status()
            return response.json()
        except requests.RequestException as error:
            answer = type(error).__name__ if error.response is None else error.response.status_code
            remedy = _REMEDIES.get(answer, "The next nightly run tries again.")
            raise LeakbenchError(f"{method} {self._url}{path} failed ({answer}). {remedy}") from None


@exit_on_any_error()
def main(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The --out of `leakbench nightly`.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the issues, and send nothing.")] = False,
) -> None:
    """Open or update one issue for each finding of the last week."""
    plan = read_plan(folder)
    history = History(folder, plan.machine)
    issues = issues_for(
        findings_since(history, plan.night - RECENT), leaks_since(history, plan.night - RECENT)
    )
    if dry_run:
        print("\n".join(f"# {title}\n\n{body}" for title, body in issues.items()) or "No recent finding.")
    elif unset := [name for name in _VARIABLES if not os.environ.get(name)]:
        raise UsageError(f"Set {', '.join(unset)}, as GitHub Actions does, or pass --dry-run.")
    else:
        for action in Tracker(*(os.environ[name] for name in _VARIABLES)).keep(issues):
            print(action)
    if history.unreadable:
        raise UsageError("\n".join(history.unreadable.values()))


if __name__ == "__main__":
    run_program(lambda: typer.run(main))
