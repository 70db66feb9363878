"""`leakbench lock`, and real stacks that are built from what it wrote."""

import shutil

import pytest

from leakbench.catalog import load_case, read_case
from leakbench.model.terms import Index
from leakbench.stacks import StackError, ensure_stack
from leakbench.stacks.locks.find import lock_of
from package_index import commit, git
from support import FROZEN, leakbench, run

pytestmark = pytest.mark.stack


def own_case(tmp_path, monkeypatch, library, stack="", releases='"1.0" = {}'):
    folder = tmp_path / "mine"
    folder.mkdir()
    lines = [f'library = "{library}"', "[releases]", releases, "[stack]", f"frozen = {FROZEN}", stack]
    (folder / "case.toml").write_text("\n".join([*lines, "[variants.reported]"]))
    (folder / "workload.py").write_text("def reported(): pass")
    monkeypatch.setenv("LEAKBENCH_CASES", str(folder))
    return read_case(folder)


def lock(*arguments):
    process = leakbench("lock", *arguments)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_a_locked_stack_stays_the_same_while_the_index_moves_on(index, tmp_path, monkeypatch):
    index.wheel("steady", "1.0", requires=["needed", "unwanted"])
    index.wheel("needed", "1.0")
    index.wheel("maker", "1.0")
    index.sdist_built_with("made", "1.0", tool="maker")
    case = own_case(tmp_path, monkeypatch, "steady", 'pypi = ["made"]\nexcludes = ["unwanted"]')
    spec = case.target("reported").stack
    by_date = ensure_stack(spec)
    assert "1 lock written" in lock("mine")

    for name in ("needed", "maker"):  # dated before `frozen`, so only the lock keeps them out
        index.wheel(name, "2.0")
    locked = ensure_stack(spec)

    assert locked.python != by_date.python
    assert locked.python.resolve() == by_date.python.resolve()
    assert locked.packages == by_date.packages
    assert [(tool.name, tool.version) for tool in lock_of(spec).pypi[1].build_requirements] == [
        ("maker", "1.0")
    ]
    assert "0 locks written, 1 current" in lock("mine")


@pytest.mark.full
def test_locking_again_takes_what_the_index_has_now(index, tmp_path, monkeypatch):
    index.wheel("moving", "1.0", requires=["follower"])
    vanishing = index.wheel("follower", "1.0").parent
    spec = own_case(tmp_path, monkeypatch, "moving").target("reported").stack
    lock("mine")
    shutil.rmtree(vanishing)
    with pytest.raises(StackError, match=r"Cannot build moving 1.0: the locked file of follower 1.0 is gone"):
        ensure_stack(spec)
    index.wheel("follower", "2.0")
    assert "1 lock written" in lock("--again", "mine")
    assert ensure_stack(spec).version_of("follower") == "2.0"


@pytest.mark.full
def test_a_stack_that_cannot_be_locked_does_not_stop_the_others(index, tmp_path, monkeypatch):
    index.wheel("lonely", "2.0", requires=["absent"])
    releases = '"1.0" = {}\n"2.0" = {}'
    case = own_case(tmp_path, monkeypatch, "lonely", "install.dependencies = false", releases)
    process = leakbench("lock", "mine")
    assert process.returncode == 3
    assert "mine: lonely 1.0: Cannot build its lock: the index has no lonely==1.0" in process.stderr
    assert [pin.title for pin in lock_of(case.target("reported", "2.0").stack).pypi] == ["lonely 2.0"]


@pytest.mark.full
def test_a_tag_that_has_moved_is_refused(index, tmp_path, monkeypatch):
    repository = tmp_path / "repository"
    (repository / "tagged").mkdir(parents=True)
    (repository / "tagged" / "__init__.py").write_text("STATE = 'locked'")
    locked = commit(repository)
    git(repository, "tag", "1.0")
    case = own_case(tmp_path, monkeypatch, "tagged", f'install.repository = "{repository.as_uri()}"')
    spec = case.target("reported").stack
    lock("mine")
    (repository / "tagged" / "__init__.py").write_text("STATE = 'moved'")
    moved = commit(repository)
    git(repository, "tag", "--force", "1.0")
    with pytest.raises(StackError, match=f"has moved from the locked commit {locked} to {moved}"):
        ensure_stack(spec)
    git(repository, "tag", "--force", "1.0", locked)
    assert run(ensure_stack(spec).python, "-c", "import tagged; print(tagged.STATE)").stdout == "locked\n"


@pytest.mark.full
@pytest.mark.parametrize("name", ["h5py_open_close", "lmdb_workers", "ffcv_early_break"])
def test_a_stack_from_an_empty_cache_holds_exactly_its_lock(name, tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    spec = load_case(name).target("reported").stack
    locked = lock_of(spec)
    if locked is None:
        pytest.skip("The corpus has no locks for this platform.")
    packages = ensure_stack(spec).packages
    shutil.rmtree(tmp_path / "cache")
    assert {(package.index, package.name, package.version, package.build) for package in packages} == {
        *((Index.CONDA, pin.name, pin.version, pin.build) for pin in locked.conda),
        *((Index.PYPI, pin.name, pin.version, None) for pin in locked.pypi),
    }
