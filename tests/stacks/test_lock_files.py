"""The files of locks, which lock a stack has, and the locks of the corpus."""

import re
import shutil

import pip_requirements_parser
import pytest
from msgspec import structs

from leakbench.catalog import load_case, load_cases, read_case
from leakbench.catalog.digest import workload_digest
from leakbench.catalog.names import same_package
from leakbench.errors import UsageError
from leakbench.model.terms import Index
from leakbench.results.environment import describe_machine
from leakbench.results.reuse import can_reuse
from leakbench.runner import unmeasured
from leakbench.stacks import ensure_stack, exact_spec, lock_digest
from leakbench.stacks.locks import find
from leakbench.stacks.locks.files import read_lock, unused_files, write_lock
from leakbench.stacks.locks.model import CondaPin, Lock, LockedFile, PypiPin
from leakbench.stacks.model import Package
from support import leakbench

CORPUS = find.BUILT_IN_LOCKS / "linux-x86_64"
CASE = """
library = "mine"
releases = { "1.0" = {}, "2.0" = {} }
stack = { frozen = 2026-12-01, pypi = ["first", "second"] }
[variants.reported]
"""
PYTHON = CondaPin("python", "3.11.9", "h1_0_cpython", "0" * 64)
TOOL = PypiPin("tool", "1.0", (LockedFile("1" * 64),))
DEPENDENCIES = (
    PypiPin("compiled", "1!2.0+cpu", (LockedFile("2" * 64, "2.28"), LockedFile("3" * 64))),
    PypiPin("source", "1.0", (LockedFile("4" * 64),), is_source=True, build_requirements=(TOOL,)),
    *(PypiPin(f"plain{number}", "1.0", (LockedFile("5" * 64),)) for number in range(3)),
)


def lock_for(release, sha256="6" * 64):
    library = PypiPin("mine", release, (LockedFile(sha256),))
    return Lock(conda_parts=((PYTHON,),), pypi=(library, *DEPENDENCIES), commit="a" * 40)


def file_of(case, release):
    name = find.lock_name(case.target("reported", release).stack)
    return case.folder / "locks" / find.this_platform() / name


@pytest.fixture
def case(tmp_path, monkeypatch):
    """A user's case, with a lock for each of its releases."""
    folder = tmp_path / "cases" / "mine"
    folder.mkdir(parents=True)
    (folder / "case.toml").write_text(CASE)
    (folder / "workload.py").write_text("def reported(): pass")
    monkeypatch.setenv("LEAKBENCH_CASES", str(folder.parent))
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    case = read_case(folder)
    for target in case.targets():
        write_lock(file_of(case, target.release), target.stack, lock_for(target.release))
    return case


def edited(case, old, new):
    (case.folder / "case.toml").write_text(CASE.replace(old, new))
    return read_case(case.folder)


def test_every_stack_of_the_corpus_has_a_current_lock_and_no_file_is_left_over():
    stacks = {spec: case.name for case in load_cases()[0] for spec in find.pinned_stacks(case)}
    lacking = sorted({name for spec, name in stacks.items() if not (CORPUS / find.lock_name(spec)).exists()})
    assert not lacking, f"Run `leakbench lock {' '.join(lacking)}`."
    for spec in stacks:
        lock, library = read_lock(CORPUS / find.lock_name(spec)), spec.library
        if library.repository:
            assert lock.commit, library
        else:
            pins = lock.conda if library.index is Index.CONDA else lock.pypi
            assert any(same_package(pin.name, library.package) for pin in pins), library
    assert not unused_files(CORPUS, set(map(find.lock_name, stacks))), "Run `leakbench lock`."


def test_no_lock_of_the_corpus_names_a_host_an_index_or_a_local_build():
    files = [file for file in find.BUILT_IN_LOCKS.rglob("*") if file.is_file()]
    assert files
    place = re.compile(r"://|::|@|--(?!hash=)|\.(org|com|net|io|dev)\b|localhost|(?:^|\s)/|==\S+\+\S+ --hash")
    naming = [line for file in files for line in file.read_text().splitlines() if place.search(line)]
    assert naming == []


def test_a_lock_is_read_as_it_was_written(case):
    assert read_lock(file_of(case, "1.0")) == lock_for("1.0")


def test_pips_parser_finds_the_same_packages_and_hashes(case):
    parsed = pip_requirements_parser.RequirementsFile.from_file(
        str(file_of(case, "1.0")), include_nested=True
    )
    assert parsed.invalid_lines == []
    assert {str(entry.req): entry.hash_options for entry in parsed.requirements} == {
        f"{pin.name}=={pin.version}": [f"sha256:{file.sha256}" for file in pin.files]
        for pin in lock_for("1.0").pypi
    }


def test_what_two_stacks_have_in_common_is_stored_once(case):
    text = "".join(file.read_text() for file in (case.folder / "locks").rglob("*.txt"))
    assert [text.count(entry) for entry in ("mine==", "python==", "compiled==", "tool==")] == [2, 1, 1, 1]


@pytest.mark.parametrize(
    "line", ["--index-url http://127.0.0.1/simple", "-r ../other.txt", "other==1.0", "-r pypi/missing.txt"]
)
def test_a_lock_with_anything_else_is_refused(case, line):
    with file_of(case, "1.0").open("a") as file:
        file.write(line)
    with pytest.raises(UsageError, match=r"The lock .* cannot be read: .* run `leakbench lock`"):
        ensure_stack(case.target("reported", "1.0").stack)


@pytest.mark.parametrize("start", ["plain1==", "tool==", "# commit:", "# conda:", "-r "])
def test_a_lock_that_has_lost_a_line_is_refused(case, start):
    for file in (case.folder / "locks").rglob("*.txt"):
        lines = file.read_text().splitlines(keepends=True)
        file.write_text("".join(line for line in lines if not line.startswith(start)))
    with pytest.raises(UsageError, match="has been changed since it was written"):
        find.lock_of(case.target("reported", "1.0").stack)


def test_a_refused_line_shows_no_password(case):
    with file_of(case, "1.0").open("a") as file:
        file.write(f"--extra-index-url https://deploy:{'Zq81' * 15}@127.0.0.1/simple")
    with pytest.raises(UsageError) as refusal:
        find.lock_of(case.target("reported", "1.0").stack)
    assert "Zq81" not in str(refusal.value)


def test_another_platforms_lock_does_not_excuse_one_that_is_missing(case):
    shutil.copytree(file_of(case, "1.0").parent, case.folder / "locks" / "linux-riscv64")
    file_of(case, "1.0").unlink()
    with pytest.raises(UsageError, match=r"has no lock for mine 1\.0"):
        find.lock_of(case.target("reported", "1.0").stack)


def test_a_stack_that_was_edited_after_it_was_locked_is_not_built(case):
    edited(case, '"second"', '"second<2"')
    process = leakbench("run", "mine")
    assert process.returncode != 0
    said = " ".join((process.stdout + process.stderr).split())
    assert "mine has no lock for mine 2.0 that matches the stack in its case.toml" in said
    assert "Run `leakbench lock mine`." in said


def test_the_order_of_a_list_does_not_outdate_a_lock(case):
    reordered = edited(case, '"first", "second"', '"second", "first"')
    assert find.lock_of(reordered.target("reported", "1.0").stack) == lock_for("1.0")


def test_other_releases_newer_packages_and_replays_have_no_lock(case):
    pinned = case.target("reported", "2.0").stack
    assert find.lock_of(pinned) == lock_for("2.0")
    assert find.lock_of(case.target("reported", "3.0").stack) is None
    assert find.lock_of(structs.replace(pinned, frozen=None)) is None
    assert find.lock_of(exact_spec(pinned, [Package("python", "3.11.9", Index.CONDA)])) is None


def test_a_case_without_locks_is_resolved_by_date_and_measures_the_same_workload(case):
    target = case.target("reported")
    with_locks = workload_digest(target)
    shutil.rmtree(case.folder / "locks")
    assert find.lock_of(target.stack) is None
    assert workload_digest(target) == with_locks


def test_locks_can_be_ignored(case, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_IGNORE_LOCKS", "1")
    assert find.lock_of(case.target("reported").stack) is None


def test_a_platform_without_locks_is_told_so_and_resolves_by_date(monkeypatch, tmp_path):
    class Reached(Exception):
        pass

    def build(job, title, progress):
        raise Reached(job)

    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    monkeypatch.setattr("leakbench.stacks.ensure.run_build", build)
    said = []
    with pytest.raises(Reached) as reached:
        ensure_stack(load_case("lmdb_getmulti").target("reported", "1.8.1").stack, said.append)
    assert reached.value.args[0].lock is None
    assert said == ["lmdb 1.8.1 has no lock for linux-riscv64, so its packages are chosen by date"]


def test_a_result_is_not_reused_once_its_stack_is_locked_anew(case):
    target = case.target("reported", "1.0")
    environment = structs.replace(describe_machine(), lock=lock_digest(target))
    result = structs.replace(unmeasured(target), environment=environment)
    assert can_reuse(result, target)
    assert not can_reuse(structs.replace(result, environment=describe_machine()), target)
    write_lock(file_of(case, "1.0"), target.stack, lock_for("1.0", sha256="7" * 64))
    assert not can_reuse(result, target)


def test_the_digest_follows_the_locked_files(case):
    target = case.target("reported", "1.0")
    before = lock_digest(target)
    write_lock(file_of(case, "1.0"), target.stack, lock_for("1.0", sha256="7" * 64))
    assert before is not None
    assert lock_digest(target) not in (before, None)
    assert lock_digest(case.target("reported", "3.0")) is None


def test_two_locks_for_one_stack_must_agree(case):
    twin = read_case(shutil.copytree(case.folder, case.folder.with_name("twin")))
    spec = twin.target("reported", "1.0").stack
    write_lock(file_of(twin, "1.0"), spec, lock_for("1.0", sha256="7" * 64))
    with pytest.raises(UsageError, match="The same stack has different locks"):
        find.lock_of(spec)
    shutil.rmtree(twin.folder / "locks")
    assert leakbench("lock", "twin").returncode == 0
    assert read_lock(file_of(twin, "1.0")) == find.lock_of(spec) == lock_for("1.0")


def test_the_command_removes_only_the_locks_that_no_stack_needs(case):
    dropped, notes = file_of(case, "1.0"), file_of(case, "1.0").with_name("notes.txt")
    notes.write_text("mine")
    edited(case, '"1.0" = {}, ', "")
    assert leakbench("lock", "mine").stdout == "0 locks written, 1 current, 1 file removed.\n"
    assert not dropped.exists()
    assert read_lock(file_of(case, "2.0")) == lock_for("2.0")

    edited(case, "frozen = 2026-12-01, ", "")
    assert "mine 2.0 is not locked, because it has no `frozen` date" in leakbench("lock", "mine").stdout
    assert list((case.folder / "locks").rglob("*.txt")) == [notes]
