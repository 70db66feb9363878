"""Reading a git repository, and copying a commit out of it."""

import pytest
from packaging.version import Version

from leakbench.catalog import Library, StackSpec
from leakbench.errors import MachineError, UsageError
from leakbench.stacks.builder.toolchain import check_tools
from leakbench.stacks.commit_spec import commit_spec
from leakbench.stacks.project_name import stated_name
from leakbench.stacks.repository import Repository, version_of_tag
from leakbench.stacks.trees import MissingSubmodule, check_out, trees_of
from package_index import git
from repositories import CLEAN, add_commit, commit_all, start

LOCAL_FILES = ("-c", "protocol.file.allow=always")


@pytest.fixture
def checkout(tmp_path):
    folder = start(tmp_path / "checkout")
    add_commit(folder, CLEAN, "First")
    add_commit(folder, CLEAN, "Second \x1b[31min red")
    return folder


@pytest.mark.parametrize(
    ("tag", "version"),
    [
        ("1.6.2", "1.6.2"),
        ("v2.0rc1", "2.0rc1"),
        ("py-lmdb_1.6.2", "1.6.2"),
        ("rel_2_0_7", "2.0.7"),
        ("h5py-3.1", "3.1"),
    ],
)
def test_a_tag_stands_for_its_version(tag, version):
    assert version_of_tag(tag) == Version(version)


def test_revisions_are_gits_or_versions(checkout):
    git(checkout, "tag", "--annotate", "--message=Release", "loader_1.2", "HEAD~1")
    repository = Repository.open(checkout)
    assert repository.commit("1.2").subject == "First"
    assert repository.commit("main").subject == "Second in red"
    assert repository.main_line("1.2..") == [git(checkout, "rev-parse", "HEAD")]
    assert repository.last_release(repository.commit("main")) == Version("1.2")
    git(checkout, "tag", "v1.2")
    with pytest.raises(UsageError, match=r"Several tags stand for 1\.2: loader_1\.2, v1\.2"):
        repository.commit("1.2")


@pytest.mark.parametrize("name", ["", "--all", "^HEAD", "HEAD~1..HEAD", "HEAD:loader.py", "9.9"])
def test_what_is_not_one_commit_is_refused(checkout, name):
    with pytest.raises(UsageError, match="has no revision"):
        Repository.open(checkout).commit(name)


@pytest.mark.parametrize(
    ("option", "remedy"), [("--depth=1", "git fetch --unshallow"), ("--filter=blob:none", "without --filter")]
)
def test_a_clone_that_lacks_history_is_refused(checkout, tmp_path, option, remedy):
    git(checkout, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--quiet", option, checkout.as_uri(), "clone")
    with pytest.raises(UsageError, match=remedy):
        Repository.open(tmp_path / "clone")


def test_a_folder_that_is_no_repository_is_refused(tmp_path):
    with pytest.raises(UsageError, match="Give the path of a git checkout"):
        Repository.open(tmp_path)
    with pytest.raises(UsageError, match="There is no folder"):
        Repository.open(tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("pyproject.toml", "[tool.poetry]\nname = 'poem'", "poem"),
        ("pyproject.toml", "project = 3", None),
        ("setup.py", "NAME = 'named'\nsetuptools.setup(name=NAME)", "named"),
        ("setup.py", "setup(name='../up')", None),
        ("setup.py", "print 'old'", None),
    ],
)
def test_the_name_is_read_from_a_project_in_a_folder(checkout, file, text, name):
    (checkout / "python").mkdir()
    (checkout / "python" / file).write_text(text)
    commit_all(checkout, "Add bindings")
    repository = Repository.open(checkout / "python")
    assert stated_name(repository, repository.commit("HEAD")) == name


@pytest.fixture
def with_submodule(checkout, tmp_path):
    inner = start(tmp_path / "inner")
    commit_all(inner, "Start")
    (inner / "engine.py").write_text(CLEAN)
    commit_all(inner, "Add the engine")
    git(
        checkout,
        *LOCAL_FILES,
        "submodule",
        "add",
        "--depth=1",
        "--name",
        "engine",
        inner.as_uri(),
        "vendor/a b",
    )
    return commit_all(checkout, "Add the submodule")


def test_a_missing_submodule_gets_two_remedies_that_work(checkout, with_submodule, tmp_path):
    git(tmp_path, "clone", "--quiet", checkout, "clone")
    clone = Repository.open(tmp_path / "clone")
    with pytest.raises(MissingSubmodule, match=r"vendor/a b.*update --init.*submodule\.engine\.update none"):
        trees_of(clone, with_submodule)
    git(clone.root, "config", "submodule.engine.update", "none")
    assert len(trees_of(clone, with_submodule)) == 1
    git(clone.root, "config", "--unset", "submodule.engine.update")
    git(clone.root, *LOCAL_FILES, "submodule", "update", "--init", "--recursive")
    assert len(trees_of(clone, with_submodule)) == 2


def test_a_submodule_that_was_removed_since_is_still_copied(checkout, with_submodule, tmp_path):
    git(checkout, "rm", "--quiet", "vendor/a b")
    commit_all(checkout, "Remove the submodule")
    check_out(tuple(trees_of(Repository.open(checkout), with_submodule)), tmp_path / "copy")
    assert (tmp_path / "copy/vendor/a b/engine.py").read_text() == CLEAN


def test_a_commit_takes_the_place_of_its_package(tmp_path):
    repository = Repository(tmp_path / "a @b#c", "python/é d")
    library = Library(package="My_Lib", version="1", dependencies=False)
    stack = StackSpec(
        python="3.11", conda=("my-lib=1", "zlib"), pypi=("my.lib[fast]==1", "six"), library=library
    )
    spec = commit_spec(stack, repository, "my-lib", "a" * 40, ())
    assert spec.beneath == StackSpec(python="3.11", conda=("zlib",), pypi=("six",))
    assert spec.repository == repository
    assert spec.commit == "a" * 40
    assert spec.source.extras == "[fast]"
    assert not spec.dependencies


@pytest.mark.parametrize(
    ("output", "remedy"),
    [
        ("error: command 'x86_64-linux-gnu-g++' failed: No such file or directory", "build-essential"),
        ("a.c:1:10: fatal error: Python.h: No such file or directory", "python3-dev"),
        ("error: can't find Rust compiler", "Rust compiler"),
    ],
)
def test_a_missing_tool_is_the_machines_fault(output, remedy):
    with pytest.raises(MachineError, match=remedy):
        check_tools(output, is_in_stack=False)
    check_tools("error: command '/usr/bin/gcc' failed with exit code 1", is_in_stack=False)


@pytest.mark.parametrize("kind", ["bare", "worktree"])
def test_a_copy_of_a_commit_has_the_tags_that_give_its_version(checkout, tmp_path, kind):
    git(checkout, "tag", "--annotate", "--message=Release", "v1.2", "HEAD~1")
    if kind == "bare":
        git(tmp_path, "clone", "--quiet", "--bare", checkout, kind)
    else:
        git(checkout, "worktree", "add", "--quiet", "--detach", tmp_path / kind)
    repository = Repository.open(tmp_path / kind)
    check_out(tuple(trees_of(repository, repository.commit("HEAD").hash)), tmp_path / "copy")
    assert git(tmp_path / "copy", "describe", "--dirty").startswith("v1.2-1-g")
    assert repository.note_on_uncommitted() is None
