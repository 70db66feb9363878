"""The files that `leakbench init` makes from templates: GitHub workflows, and a note on writing cases."""

import json
import sys
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from leakbench.stacks.interpreter import installed_in

WORKFLOWS = ".github/workflows"
_PULL_REQUEST = f"{WORKFLOWS}/leakbench-pull-request.yml"
_NIGHTLY = f"{WORKFLOWS}/leakbench-nightly.yml"


def commit_workflows(package: str, project: str, case_folders: Sequence[str]) -> dict[str, str]:
    """`project` and the folders of cases are relative to the top of the repository."""
    values = {"package": package, "project": project, "case_folders": case_folders}
    values["requirement"] = own_requirement() or ""
    return {
        _PULL_REQUEST: _render("pull-request.yml", values),
        _NIGHTLY: _render("nightly-commits.yml", values),
    }


def release_workflows(case_folders: Sequence[str]) -> dict[str, str]:
    values = {"case_folders": case_folders, "requirement": own_requirement() or ""}
    return {_NIGHTLY: _render("nightly-releases.yml", values)}


def cases_readme(package: str) -> str:
    return _render("cases-readme.md", {"package": package})


def own_requirement() -> str | None:
    """What installs this leakbench. None if it came from a folder: an index may hold a namesake."""
    installed = installed_in(sys.path).get("leakbench")
    if installed is None:
        return None
    if installed.package.origin:
        return installed.package.origin.url
    return f"leakbench=={installed.package.version}"


def _render(name: str, values: dict[str, Sequence[str]]) -> str:
    templates = Environment(
        loader=PackageLoader("leakbench.asv"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        # Jinja's usual marks are those of GitHub's expressions.
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="[[",
        variable_end_string="]]",
    )
    templates.filters.update(text=_as_text, in_workspace=_in_workspace)
    return templates.get_template(name).render(values)


def _as_text(text: str) -> str:
    return _quoted(_without_expressions(text))


def _in_workspace(folders: Sequence[str]) -> str:
    return _quoted(":".join("${{ github.workspace }}/" + _without_expressions(name) for name in folders))


def _without_expressions(text: str) -> str:
    """GitHub would evaluate a name that looks like an expression."""
    return text.replace("${{", "${{ '$' }}{{")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # JSON's strings are YAML's too
