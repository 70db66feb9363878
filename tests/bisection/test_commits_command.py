"""`bisect --repo`, on small repositories."""

import json
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

import c_project
from package_index import commit, git, only_index, project
from repositories import BROKEN, CLEAN, LEAKING, add_commit, commit_all, every_file, start
from support import COMMAND, leakbench, running

SUBJECT = "Keep <img src=x> `results` for @someone in [bold]#12"


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BUILD_LOG", str(tmp_path / "builds.log"))
    (tmp_path / "work.py").write_text("from loader import step\n")
    return tmp_path


@pytest.fixture
def index(work, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(work / "cache"))
    with only_index(work / "index", monkeypatch) as index:
        yield index


@pytest.fixture
def checkout(work):
    return start(work / "my @loader")


def arguments(checkout, first, *more):
    return ["bisect", "work.py:step", "--steps", "512", "--repo", checkout, "--from", first, *more]


def stored(work):
    return json.loads((work / "out.json").read_text())


@pytest.mark.slow
def test_an_interrupted_search_goes_on_and_names_the_commit(index, checkout, work):
    first = add_commit(checkout, CLEAN)
    (checkout / "notes\n.txt").write_text("")
    culprit = add_commit(checkout, LEAKING, SUBJECT)
    (checkout / "loader.py").write_text(CLEAN)
    before = every_file(checkout)
    command = arguments(checkout, first, "--json", "out.json")
    with running(*COMMAND, *command, stdout=subprocess.PIPE) as interrupted:
        assert "uncommitted changes" in interrupted.stdout.readline()
        assert f"loader {culprit[:8]}: leak" in interrupted.stdout.readline()
        interrupted.send_signal(signal.SIGINT)
        assert interrupted.wait() == 3

    done = leakbench(*command)
    assert done.returncode == 0, done.stdout + done.stderr
    (resumed,) = [
        line for line in done.stdout.splitlines() if "from the interrupted run" in line and "leak" in line
    ]
    assert resumed.startswith(f"loader {culprit[:8]}")
    assert done.stdout.endswith(
        f"The leak was introduced by commit {culprit}. A second run confirmed both sides.\n"
        f"  {SUBJECT}\nIt changed 2 files:\n  loader.py\n  notes .txt\n"
    )
    assert stored(work)["boundary"] == {"before": first, "after": culprit}
    assert [result["verdict"] for result in stored(work)["results"]] == ["leak", "flat", "flat", "leak"]
    assert str(checkout) not in (work / "out.json").read_text()
    assert (work / "builds.log").read_text().split() == [culprit, first]
    assert every_file(checkout) == before
    assert not list((work / "cache").rglob("bisections/*"))


@pytest.mark.full
def test_an_edited_workload_is_not_resumed(index, checkout, work):
    first = add_commit(checkout, CLEAN)
    add_commit(checkout, LEAKING)
    with running(*COMMAND, *arguments(checkout, first), stdout=subprocess.PIPE) as interrupted:
        assert "leak" in interrupted.stdout.readline()
    (work / "work.py").write_text("def step(): pass\n")
    done = leakbench(*arguments(checkout, first))
    assert "interrupted" not in done.stdout
    assert "Both ends agree" in done.stdout
    assert done.returncode == 3


@pytest.mark.full
def test_commits_that_do_not_build_or_run_leave_a_range(index, checkout, work):
    first = add_commit(checkout, CLEAN)
    unbuilt = add_commit(checkout, BROKEN, "Remove the module")
    failing = add_commit(checkout, "raise ImportError('half done')", "Begin again")
    last = add_commit(checkout, LEAKING, "Finish")
    done = leakbench(*arguments(checkout, last, "--to", first, "--json", "out.json"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Skipped {unbuilt[:8]}: Cannot build" in done.stdout
    assert "half done" in done.stdout
    assert done.stdout.endswith(
        f"any of these 3:\n  {unbuilt[:8]} Remove the module\n  {failing[:8]} Begin again\n"
        f"  {last[:8]} Finish\n"
    )
    assert stored(work)["boundary"] == {"before": first, "after": last}


@pytest.mark.full
@pytest.mark.parametrize("options", [[], ["--python", "3.11"]], ids=["own interpreter", "stack"])
def test_only_the_commit_varies(index, checkout, work, options):
    index.wheel("helper", "1.0", CLEAN)
    index.wheel("helper", "2.0", LEAKING)
    index.wheel("dropped", "1.0")
    source = "from helper import step"
    first = add_commit(checkout, f"import dropped\n{source}", requires=["helper==1.0", "dropped"])
    add_commit(checkout, source, requires=["helper==2.0", "absent; extra == 'more'"])
    done = leakbench(*arguments(checkout, first, "--json", "out.json", *options))
    assert "Both ends agree" in done.stdout, done.stdout + done.stderr
    for result in stored(work)["results"]:
        versions = {package["name"]: package["version"] for package in result["environment"]["packages"]}
        assert (versions["helper"], versions["dropped"]) == ("2.0", "1.0")


@pytest.mark.full
def test_a_version_that_the_user_names_overrules_the_commits(index, checkout):
    index.wheel("helper", "1.0", CLEAN)
    index.wheel("helper", "2.0", LEAKING)
    first = add_commit(checkout, "from helper import step", requires=["helper==2.0"])
    add_commit(checkout, "from helper import step", requires=["helper==2.0"])
    done = leakbench(*arguments(checkout, first, "--with", "helper==1.0"))
    assert f"{first[:8]} is flat" in done.stdout, done.stdout + done.stderr


@pytest.mark.full
def test_a_submodule_is_built_at_the_commit_that_is_pinned(index, checkout, work):
    vendored = start(work / "vendored")
    (vendored / "engine.py").write_text(CLEAN)
    commit_all(vendored, "Start")
    git(checkout, "-c", "protocol.file.allow=always", "submodule", "add", vendored, "vendor")
    first = add_commit(checkout, "from engine import step")
    (checkout / "vendor/engine.py").write_text(LEAKING)
    commit_all(checkout / "vendor", "Leak")
    culprit = commit_all(checkout, "Update the engine")
    shutil.rmtree(vendored)
    before = every_file(checkout)
    done = leakbench(*arguments(checkout, first))
    assert f"introduced by commit {culprit}" in done.stdout, done.stdout + done.stderr
    assert done.stdout.endswith("It changed 1 file:\n  vendor\n")
    assert every_file(checkout) == before


@pytest.mark.full
def test_a_project_in_a_folder_whose_name_only_its_build_knows(index, checkout, work):
    inner = project(checkout / "bindings/py thon", "loader", CLEAN)
    first = commit(checkout)
    (inner / "src/loader.py").write_text(LEAKING)
    culprit = commit(checkout)
    done = leakbench(*arguments(inner, first))
    assert f"loader {culprit[:8]} is leak" in done.stdout, done.stdout + done.stderr
    assert leakbench("init", "suite", "--repo", inner).returncode == 0
    configuration = json.loads((work / "suite/asv.conf.json").read_text())
    assert configuration["leakbench"]["package"] == "loader"
    assert configuration["repo_subdir"] == "bindings/py thon"


@pytest.mark.full
@pytest.mark.stack
def test_a_stack_gets_compilers_for_code_that_the_build_generates(checkout, work):
    (work / "work.py").write_text("import tiny\ndef step(): tiny.parse('text')\n")
    commits = []
    for statement in (c_project.FIXED, c_project.LEAKING):
        c_project.write_project(checkout, statement)
        (checkout / "tiny/_c.c").replace(checkout / "template")
        setup = (checkout / "setup.py").read_text()
        (checkout / "setup.py").write_text(f"import shutil; shutil.copy('template', 'tiny/_c.c')\n{setup}")
        commits.append(commit_all(checkout, "Change"))
    done = leakbench(*arguments(checkout, commits[0], "--python", "3.11"))
    assert f"introduced by commit {commits[1]}" in done.stdout, done.stdout + done.stderr


@pytest.fixture
def c_commits(checkout, work):
    (work / "work.py").write_text("import tiny\ndef step(): tiny.parse('text')\n")
    commits = []
    for statement, subject in [
        (c_project.FIXED, "Start"),
        ("not C at all", "Break the build"),
        (c_project.FIXED, "Mend the build"),
        (c_project.LEAKING, SUBJECT),
    ]:
        c_project.write_project(checkout, statement)
        commits.append(commit_all(checkout, subject))
    return commits


@pytest.mark.full
@pytest.mark.stack
@pytest.mark.parametrize("options", [[], ["--python", "3.11"]], ids=["own interpreter", "stack"])
def test_a_c_extension_is_compiled_and_the_draft_names_the_commit(c_commits, checkout, work, options):
    done = leakbench(*arguments(checkout, c_commits[0], "--out", "draft", *options))
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Skipped {c_commits[1][:8]}" in done.stdout
    assert "the extension tiny._c of the local code failed to compile" in done.stdout
    assert f"introduced by commit {c_commits[3]}" in done.stdout
    html = MarkdownIt().render((work / "draft/issue.md").read_text())
    assert f"The leak began with commit {c_commits[3]}, <code>Keep &lt;img src=x&gt; `results`" in html
    assert "It changed <code>tiny/_c.c</code>." in html


@pytest.mark.full
@pytest.mark.stack
@pytest.mark.parametrize("options", [[], ["--python", "3.11"]], ids=["own interpreter", "stack"])
def test_a_workload_in_the_checkout_gets_the_build_and_leaves_nothing(c_commits, checkout, options):
    (checkout / "helper.py").write_text("import tiny\ndef step(): tiny.parse('text')\n")
    (checkout / "work.py").write_text("from helper import step\n")
    before = every_file(checkout)
    done = leakbench(*arguments(".", c_commits[2], *options), cwd=checkout)
    assert f"introduced by commit {c_commits[3]}" in done.stdout, done.stdout + done.stderr
    assert every_file(checkout) == before


@pytest.mark.full
@pytest.mark.stack
def test_a_missing_compiler_stops_the_search(c_commits, checkout, work):
    env = {"CC": "no-such-compiler", "LEAKBENCH_CACHE": work / "cache"}
    done = leakbench(*arguments(checkout, c_commits[0]), env=env)
    assert done.returncode == 3
    assert "it needs a C or C++ compiler, and none was found. Install one" in done.stderr
    assert "Skipped" not in done.stdout


@pytest.mark.full
def test_a_search_of_releases_gives_the_command_that_finds_the_commit(index, checkout):
    for version, source in (("1.0", CLEAN), ("1.1", LEAKING)):
        index.wheel("loader", version, source)
        culprit = add_commit(checkout, source)
        git(checkout, "tag", f"loader-v{version}")
    done = leakbench("bisect", "work.py:step", "--package=loader", "--from=1.0", "--to=1.1", "--steps", "512")
    (line,) = [line for line in done.stdout.splitlines() if "--repo" in line]
    words = [checkout if word == "PATH" else word for word in shlex.split(line)]
    assert f"introduced by commit {culprit}" in leakbench(*words[1:]).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--from", "nowhere"], "has no revision 'nowhere'"),
        (["--from", "HEAD"], "--from and --to are both commit"),
        (["--to", "HEAD"], "--from is missing"),
        (["--from", "HEAD~1", "--package", "other"], "holds the package loader, not other"),
    ],
)
def test_a_mistake_gets_a_remedy_before_anything_is_built(checkout, work, options, message):
    add_commit(checkout, CLEAN)
    add_commit(checkout, LEAKING)
    done = leakbench("bisect", "work.py:step", "--repo", checkout, *options)
    assert done.returncode == 2
    assert message in done.stderr
    assert not (work / "builds.log").exists()


def test_the_repository_of_a_package_that_the_case_lacks_is_refused(checkout):
    first = add_commit(checkout, CLEAN)
    add_commit(checkout, LEAKING)
    done = leakbench(
        "bisect", "lmdb_getmulti", "--repo", checkout, "--from", first, "--python", sys.executable
    )
    assert done.returncode == 2
    assert "holds loader, which lmdb_getmulti does not use" in done.stderr
