"""asv in a project that follows a repository's commits."""

import json
import os
import re
import sys

import pytest
import yaml
from msgspec import structs

import c_project
from fixtures.asv_history import FLAT, LEAK, asv, marks
from leakbench.asv.export import export_revision
from leakbench.catalog import load_cases, read_case
from leakbench.catalog.digest import workload_digest
from leakbench.history.commit_timeline import CommitTimeline
from leakbench.history.store import History
from leakbench.site.grid import RECENT_COMMITS, sections_of
from leakbench.stacks.repository import Repository
from package_index import git
from repositories import CLEAN, LEAKING, add_commit, commit_all, every_file, history, start
from support import leakbench, run

SCENARIO = "mine.reported.cpu"
LIVE = f"{SCENARIO}.track_live_growth"
MARKUP = "Keep <img src=x onerror=alert(1)> at https://someone:hunter2secret@example.org"


def write_case(folder, library="loader", call="loader.step()"):
    folder.mkdir(parents=True)
    (folder / "case.toml").write_text(
        f'library = "{library}"\nsteps = 512\nstack = {{ frozen = 2026-12-01 }}\n[variants.reported]\n'
    )
    (folder / "workload.py").write_text(f"import {library}\ndef reported():\n    {call}\n")
    return read_case(folder)


def prepared(checkout, tmp_path, **case):
    project = tmp_path / "project"
    done = leakbench("init", project, "--repo", checkout)
    assert done.returncode == 0, done.stderr
    write_case(project / "cases/mine", **case)
    return project


def store(project, checkout, results):
    """Stores these results, by commit, as if the case had given them."""
    stored = History(project / ".asv")
    timeline = CommitTimeline(
        [read_case(project / "cases/mine")], stored, Repository.open(checkout), "loader"
    )
    target = timeline.scenarios[0].target()
    for commit, result in results.items():
        ours = structs.replace(
            result, release=None, step=target.step, workload_digest=workload_digest(target)
        )
        stored.add(timeline.find(commit), SCENARIO, ours)
        export_revision(stored, timeline.find(commit), project / ".asv/results")


def test_stored_commits_are_compared_and_published(tmp_path):
    checkout = start(tmp_path / "checkout")
    first, culprit = add_commit(checkout, CLEAN), add_commit(checkout, LEAKING, MARKUP)
    rebased = add_commit(checkout, CLEAN)
    git(checkout, "tag", "v1.0", first)
    git(checkout, "tag", "<script>", culprit)
    project = prepared(checkout, tmp_path)
    store(project, checkout, {first: FLAT, culprit: LEAK, rebased: FLAT})
    git(checkout, "reset", "--quiet", "--hard", culprit)
    git(checkout, "reflog", "expire", "--expire=now", "--all")
    git(checkout, "prune")

    assert asv(project, "run", "--bench", "just-discover").returncode == 0
    assert marks(asv(project, "compare", "1.0", "HEAD").stdout) == {LIVE: "+"}
    assert asv(project, "publish").returncode == 0
    site = project / ".asv/site"
    (regression,) = json.loads((site / "asv/regressions.json").read_text())["regressions"]
    index = json.loads((site / "asv/index.json").read_text())
    assert index["revision_to_hash"][str(regression[-1][0][1])] == culprit
    assert list(index["tags"]) == ["v1.0"]
    page = (site / "index.html").read_text()
    assert re.findall(r'<th scope="col">loader <code>(\w+)', page) == [first[:8], culprit[:8]]
    assert "Keep &lt;img src=x" in page
    assert "<img" not in page
    assert "hunter2secret" not in page
    assert "Is my version affected?" not in page


def test_a_mistake_in_continuous_does_not_look_like_a_leak(tmp_path):
    checkout = start(tmp_path / "checkout")
    add_commit(checkout, CLEAN)
    done = asv(prepared(checkout, tmp_path), "continuous", "nowhere", "HEAD")
    assert done.returncode == 2
    assert "has no revision 'nowhere'" in done.stdout


def test_a_long_history_shows_its_newest_commits_and_its_changes(tmp_path):
    hashes = history(tmp_path / "checkout", {number: [number - 1] if number else [] for number in range(20)})
    case = write_case(tmp_path / "cases/mine")
    store(
        tmp_path, tmp_path / "checkout", {hashes[number]: LEAK if number > 3 else FLAT for number in hashes}
    )
    stored = History(tmp_path / ".asv")
    timeline = CommitTimeline([case], stored, Repository.open(tmp_path / "checkout"), "loader")
    ((table,),) = [section.tables for section in sections_of(stored, timeline.cases, timeline.revisions)]
    assert [int(column.commit.subject) for column in table.columns] == [3, 4, *range(20 - RECENT_COMMITS, 20)]
    assert table.commits_left_out == 18 - RECENT_COMMITS


def test_the_built_in_cases_of_the_package_follow_its_commits(tmp_path):
    history(tmp_path / "checkout", {"first": []})
    timeline = CommitTimeline(
        load_cases()[0], History(tmp_path), Repository.open(tmp_path / "checkout"), "lmdb"
    )
    assert {scenario.case.name for scenario in timeline.scenarios} == {"lmdb_getmulti", "lmdb_workers"}
    target = timeline.target(timeline.scenarios[0], timeline.find("at-first"))
    assert target.release is None
    assert target.expectation is None
    assert target.stack.library is None


def test_a_case_without_releases_never_installs_a_namesake(tmp_path):
    write_case(tmp_path / "cases/mine")
    env = {"LEAKBENCH_CASES": tmp_path / "cases"}
    for command in (["run", "mine"], ["nightly", "mine", "--out", tmp_path / "night"]):
        done = leakbench(*command, env=env)
        assert done.returncode == 2
        assert "pins no release" in done.stdout + done.stderr
    assert "mine" in leakbench("list", env=env).stdout


@pytest.mark.full
@pytest.mark.stack
def test_asvs_commands_on_a_c_extension(tmp_path):
    checkout, commits = start(tmp_path / "checkout"), []
    for statement in (c_project.FIXED, c_project.FIXED, c_project.LEAKING, c_project.FIXED):
        c_project.write_project(checkout, statement)
        commits.append(commit_all(checkout, "Change"))
    project = prepared(checkout, tmp_path, library="tiny", call="tiny.parse('text')")
    before = every_file(checkout)

    def measured(*arguments):
        done = asv(project, *arguments)
        return done.returncode, re.findall(rf"{SCENARIO} on tiny (\w+): (\w+)", done.stdout)

    assert measured("run") == (0, [(commits[3][:8], "flat")])
    assert measured("find", "HEAD~3..HEAD", LIVE)[0] == 1
    quiet = asv(project, "continuous", "HEAD~3", "HEAD~2")
    assert quiet.returncode == 0
    assert "NOT SIGNIFICANTLY CHANGED" in quiet.stdout
    assert measured("run", "ALL", "--skip-existing") == (0, [(commits[2][:8], "leak")])
    new_leak = asv(project, "continuous", "HEAD~1")
    assert new_leak.returncode == 1
    assert marks(new_leak.stdout) == {LIVE: "+"}
    assert asv(project, "continuous", "HEAD~1", "HEAD").returncode == 0
    found = asv(project, "find", "HEAD~3..HEAD", LIVE)
    assert f"Greatest regression found: {commits[2][:8]} (since {commits[1][:8]})" in found.stdout
    assert every_file(checkout) == before

    newest = commit_all(checkout, "Change nothing")
    assert measured("run", "NEW") == (0, [(newest[:8], "flat")])
    assert len(measured("run", "ALL", "--date-period", "1y", "--dry-run")[1]) == 1


@pytest.mark.full
@pytest.mark.stack
def test_the_steps_of_the_workflows_catch_a_leak_once(tmp_path):
    checkout = start(tmp_path / "checkout")
    add_commit(checkout, CLEAN)
    leakbench("init", checkout / "leaks", "--repo", checkout)
    write_case(checkout / "leaks/cases/mine")
    commit_all(checkout, "Track leaks")

    def status_of(name):
        workflow = yaml.safe_load((checkout / f"leaks/.github/workflows/leakbench-{name}.yml").read_text())
        temporary = tmp_path / name

        def expanded(text):
            return text.replace("${{ github.workspace }}", str(checkout)).replace(
                "${{ runner.temp }}", str(temporary)
            )

        env = {key: expanded(value) for key, value in workflow["env"].items()}
        env |= {"RUNNER_TEMP": temporary, "GITHUB_WORKSPACE": checkout}
        env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        (job,) = workflow["jobs"].values()
        statuses = []
        for step in job["steps"]:
            if "run" in step and step.get("name") != "Install leakbench":
                folder = expanded(step.get("working-directory", str(checkout)))
                statuses.append(
                    run("bash", "-ec", step["run"], cwd=folder, env=env | step.get("env", {})).returncode
                )
        return max(statuses)

    assert status_of("pull-request") == 0
    assert status_of("nightly") == 0
    add_commit(checkout, LEAKING)
    assert status_of("pull-request") == 1
    commit_all(checkout, "Change nothing")
    assert status_of("nightly") == 1
    assert status_of("nightly") == 0
    assert (tmp_path / "nightly/leaks/.asv/site/index.html").exists()
