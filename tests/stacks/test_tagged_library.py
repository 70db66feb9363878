"""A library whose releases are the tags of a git repository, or commits that a case names."""

import sys
from pathlib import Path

import msgspec
import pytest
from msgspec import UNSET, structs

from leakbench.bisection.subject import Subject
from leakbench.catalog import Library, read_case
from leakbench.errors import UsageError
from leakbench.replay import replay_targets
from leakbench.repro.pins import pins_for
from leakbench.results import write_results
from leakbench.results.environment import describe_environment
from leakbench.runner import unmeasured
from leakbench.stacks import StackError, ensure_stack, own_stack, releases_of
from package_index import commit, git
from support import run

URL = "https://example.org/apex"
CASE = f"""
library = "apex"
releases = {{ "25.04" = {{}} }}
stack.pypi = ["needy"]
stack.install = {{ repository = "{URL}" }}
[variants.reported]
"""


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Like NVIDIA's apex, it cannot be built. git takes it for the one at URL."""
    folder = tmp_path / "repository"
    (folder / "apex").mkdir(parents=True)
    (folder / "setup.py").write_text("raise SystemExit('no nvcc')")
    for tag in ("25.04", "v25.10", "nightly"):
        (folder / "apex" / "__init__.py").write_text(f"TAG = {tag!r}")
        commit(folder)
        git(folder, "tag", "--message=Release", tag)
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{folder.as_uri()}.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", URL)
    return folder


def write_case(tmp_path, text=CASE):
    folder = tmp_path / "tagged"
    folder.mkdir()
    (folder / "case.toml").write_text(text)
    (folder / "workload.py").write_text("def reported(): pass")
    return folder


def test_its_releases_are_the_tags_that_are_versions(repository):
    releases = releases_of(Library(package="apex", version=None, repository=URL))
    assert [release.version for release in releases] == ["25.04", "25.10"]


def test_a_library_from_an_index_is_stored_as_it_always_was():
    stored = msgspec.to_builtins(Library(package="lmdb", version="1.0"))
    assert list(stored) == ["package", "version", "index", "dependencies"]


@pytest.mark.parametrize(
    ("install", "reason"),
    [('"--upload-pack=x"', "is not a git repository's URL"), (f'"{URL}", index = "conda"', "Keep one")],
)
def test_a_wrong_install_is_refused(tmp_path, install, reason):
    with pytest.raises(UsageError, match=reason):
        read_case(write_case(tmp_path, CASE.replace(f'"{URL}"', install)))


def test_an_apex_with_no_record_of_its_origin_is_not_pinned_to_pypis(tmp_path, monkeypatch):
    record = tmp_path / "apex-0.1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: apex\nVersion: 0.1\n")
    (record / "top_level.txt").write_text("apex\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    pins = pins_for(None, own_stack(Path(sys.executable)), {"apex"})
    assert pins.requirements == ()
    assert "apex" in pins.local


@pytest.mark.stack
def test_the_tag_is_copied_pinned_and_replayed(index, repository, tmp_path, monkeypatch):
    index.wheel("apex", "25.4", "TAG = 'the namesake on the index'")
    index.wheel("needy", "1.0", requires=["apex"])
    case = read_case(write_case(tmp_path))
    target, tagged = case.target("reported"), git(repository, "rev-parse", "25.04^{commit}")

    stack = ensure_stack(target.stack)

    assert run(stack.python, "-c", "import needy, apex; print(apex.TAG)").stdout == "25.04\n"
    assert stack.version_of("apex") == "25.04"
    pins = pins_for(target.stack, stack, {"apex"})
    assert (pins.requirements, pins.local) == (("needy==1.0",), ())
    assert f"checkout {tagged}" in pins.header
    script = f"{pins.clone_command}\n{sys.executable} -c 'import apex; print(apex.TAG)'"
    assert run("sh", "-ec", script, cwd=tmp_path).stdout == "25.04\n"

    file = tmp_path / "result.json"
    write_results(
        file, [structs.replace(unmeasured(target), environment=describe_environment(target, stack))]
    )
    file.write_text(file.read_text().replace(URL, "file:///elsewhere"))
    monkeypatch.setenv("LEAKBENCH_CASES", str(case.folder))
    (replayed,), _ = replay_targets(file, [])
    assert (replayed.stack.library, replayed.stack.pypi) == (target.stack.library, ("needy==1.0",))

    with pytest.raises(StackError, match=r"no tag for 25\.05"):
        ensure_stack(case.target("reported", "25.05").stack)
    repository.rename(tmp_path / "gone")
    assert ensure_stack(target.stack).python == stack.python


def with_commit(commit_hash):
    return CASE.replace('"25.04" = {}', f'"0.1.post1" = {{ commit = "{commit_hash}" }}, "25.04" = {{}}')


def test_a_commit_belongs_to_its_own_release_alone(tmp_path):
    case = read_case(write_case(tmp_path, with_commit("a" * 40)))
    releases = ("0.1.post1", "0.1", "0.2", "25.04")
    expected = ["a" * 40, UNSET, UNSET, UNSET]
    assert [case.target("reported", release).stack.library.commit for release in releases] == expected
    for start in ("0.1.post1", "25.04"):  # a bisection keeps one end's stack, and swaps the release
        subject = Subject.of(case.target("reported", start), "apex")
        assert [subject.library(release).commit for release in releases] == expected
        assert subject.pinned_commits() == ["0.1.post1"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (with_commit("82dac9c9"), "commit: '82dac9c9' is not a commit's full hash"),
        (with_commit("--upload-pack=x"), "is not a commit's full hash"),
        (with_commit("a" * 40) + "stack.install = {}", "has no install.repository on cpu"),
        (with_commit("a" * 40) + "[devices.cuda]\ninstall = {}", "has no install.repository on cuda"),
        (CASE + f'stack.commit = "{"a" * 40}"', "no key"),
        (with_commit("a" * 40).replace(".post1", "+old"), "names a commit, so it cannot have a"),
    ],
    ids=["short", "option", "variant", "device", "not in a release", "local version"],
)
def test_a_wrong_commit_is_refused(tmp_path, text, reason):
    with pytest.raises(UsageError, match=reason):
        read_case(write_case(tmp_path, text))


@pytest.mark.stack
@pytest.mark.parametrize("protocol", ["2", "0"], ids=["any commit is served", "only tips are served"])
def test_a_commit_is_copied_pinned_and_replayed(index, repository, tmp_path, monkeypatch, protocol):
    monkeypatch.setenv("GIT_CONFIG_COUNT", "2")
    monkeypatch.setenv("GIT_CONFIG_KEY_1", "protocol.version")
    monkeypatch.setenv("GIT_CONFIG_VALUE_1", protocol)
    index.wheel("needy", "1.0")
    for text in (f"untagged {protocol}", "later"):
        (repository / "apex" / "__init__.py").write_text(f"TAG = {text!r}")
        commit(repository)
    wanted, other = (git(repository, "rev-parse", name) for name in ("HEAD~", "HEAD"))
    case = read_case(write_case(tmp_path, with_commit(wanted)))
    target = case.target("reported", "0.1.post1")

    stack = ensure_stack(target.stack)

    assert run(stack.python, "-c", "import apex; print(apex.TAG)").stdout == f"untagged {protocol}\n"
    assert stack.version_of("apex") == "0.1.post1"
    script = pins_for(target.stack, stack, {"apex"}).clone_command
    script += f"\n{sys.executable} -c 'import apex; print(apex.TAG)'"
    assert run("sh", "-ec", script, cwd=tmp_path).stdout == f"untagged {protocol}\n"

    file = tmp_path / "result.json"
    write_results(
        file, [structs.replace(unmeasured(target), environment=describe_environment(target, stack))]
    )
    assert wanted in file.read_text()
    file.write_text(file.read_text().replace(wanted, other))
    monkeypatch.setenv("LEAKBENCH_CASES", str(case.folder))
    (replayed,), _ = replay_targets(file, [])
    assert replayed.stack.library == target.stack.library

    missing = structs.replace(target.stack, library=target.stack.library.at("0.1.post1", "a" * 40))
    with pytest.raises(StackError, match=r"has no commit a{40}"):
        ensure_stack(missing)
