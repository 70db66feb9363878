import json
import re

import pytest
import yaml

from fixtures.asv_history import asv, copy_of_case
from leakbench.asv import workflows
from leakbench.asv.project import project_files, write_missing
from leakbench.asv.workflows import commit_workflows
from leakbench.catalog import StackSpec
from leakbench.stacks import ensure_stack
from package_index import git
from repositories import CLEAN, add_commit, every_file, start
from support import FROZEN, ROOT, leakbench, run


def test_the_checkout_is_what_init_writes():
    for name, text in project_files().items():
        assert (ROOT / name).read_text() == text


def test_a_second_init_changes_nothing(tmp_path):
    assert "Wrote" in leakbench("init", tmp_path).stdout
    configuration = tmp_path / "asv.conf.json"
    edited = configuration.read_text().replace('"project": "leakbench"', '"project": "mine"')
    configuration.write_text(edited)
    again = leakbench("init", tmp_path)
    assert again.returncode == 0
    assert "Wrote" not in again.stdout
    assert configuration.read_text() == edited


@pytest.mark.parametrize("name", ["asv.conf.json", "benchmarks/__init__.py", "benchmarks"])
def test_a_users_file_is_never_replaced(tmp_path, name):
    own = tmp_path / name
    own.parent.mkdir(exist_ok=True)
    own.write_text("mine")
    done = leakbench("init", tmp_path)
    assert done.returncode == 2
    assert str(own) in done.stderr
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [own]
    assert own.read_text() == "mine"


def test_a_bare_run_measures_only_the_cases_that_init_was_given(tmp_path):
    cases = copy_of_case(tmp_path, "mine")
    (cases / "mine/workload.py").write_text("import a_module_that_is_not_installed\n")
    done = leakbench("init", "suite", cwd=tmp_path, env={"LEAKBENCH_CASES": "cases"})
    assert "asv run      # your own cases" in done.stdout
    assert "asv preview --html-dir .asv/site" in done.stdout
    assert "lmdb" not in done.stdout
    measured = asv(tmp_path / "suite", "run", "--python=same", cases="")
    assert set(re.findall(r"(\w+)\.\w+\.cpu", measured.stdout)) == {"mine"}
    assert "Install the package in that interpreter" in measured.stdout
    assert "--with" not in measured.stdout
    assert "--steps" not in measured.stdout


def test_cases_that_came_after_the_first_init_are_exported(tmp_path):
    cases = copy_of_case(tmp_path, "mine")
    leakbench("init", "suite", cwd=tmp_path)
    again = leakbench("init", "suite", cwd=tmp_path, env={"LEAKBENCH_CASES": "cases"})
    assert f"export LEAKBENCH_CASES={cases}\n" in again.stdout


@pytest.fixture
def checkout(tmp_path):
    folder = start(tmp_path / "my loader")
    add_commit(folder, CLEAN)
    return folder


def test_a_project_for_commits_leaves_the_checkout_alone(checkout, tmp_path):
    git(checkout, "remote", "add", "origin", "https://someone:hunter2@github.com/owner/loader.git")
    before = every_file(checkout)
    done = leakbench("init", "suite", "--repo", checkout, cwd=tmp_path)
    assert "No case measures loader yet" in done.stdout, done.stderr
    assert f"look for your cases in {checkout / 'leakbench-cases'}" in done.stdout
    configuration = json.loads((tmp_path / "suite/asv.conf.json").read_text())
    assert configuration["repo"] == "../my loader"
    assert configuration["show_commit_url"] == "https://github.com/owner/loader/commit/"
    assert every_file(checkout) == before


def test_a_folder_that_follows_something_else_is_refused(checkout, tmp_path):
    leakbench("init", tmp_path / "releases")
    leakbench("init", tmp_path / "commits", "--repo", checkout)
    assert "already follows releases" in leakbench("init", tmp_path / "releases", "--repo", checkout).stderr
    assert "already follows the commits of loader" in leakbench("init", tmp_path / "commits").stderr
    assert "already ready" in leakbench("init", tmp_path / "commits", "--repo", checkout).stdout


def test_a_folders_name_stays_text_in_a_workflow():
    name = 'a "b": $(c) ${{ secrets.TOKEN }}\nrun: d'
    for text in commit_workflows("loader", name, [name]).values():
        workflow = yaml.safe_load(text)
        escaped = name.replace("${{", "${{ '$' }}{{")
        assert workflow["env"]["LEAKBENCH_CASES"] == "${{ github.workspace }}/" + escaped
        (job,) = workflow["jobs"].values()
        assert not any("secrets" in step.get("run", "") for step in job["steps"])


@pytest.mark.stack
def test_the_workflows_pass_actionlint(checkout, tmp_path, monkeypatch):
    leakbench("init", checkout / "leaks ${{ odd", "--repo", checkout)
    leakbench("init", tmp_path / "releases")
    monkeypatch.setattr(workflows, "own_requirement", lambda: "git+https://example.org/leakbench")
    write_missing(tmp_path / "installed", {}, workflows.release_workflows(["cases"]))
    files = sorted(tmp_path.rglob("leakbench-*.yml"))
    assert len(files) == 4
    tools = ensure_stack(StackSpec(python="3.11", frozen=FROZEN, conda=("actionlint", "shellcheck")))
    done = run("actionlint", *files, env=tools.env)
    assert done.returncode == 0, done.stdout
