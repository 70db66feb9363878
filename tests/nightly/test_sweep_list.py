"""The list of libraries, and fetching the tests that it names."""

import io
import json
import tarfile

import pytest

from leakbench.errors import LeakbenchError, MachineError, UsageError
from leakbench.nightly.sweeps.sources import copy_tests
from leakbench.nightly.sweeps.suites import Entry, Suite, read_suites
from package_index import commit, git, only_index
from support import leakbench

SHOP = '[libraries.shop]\npytest = ["tests"]\n'


def test_the_list_knows_a_leak_by_its_test_or_by_its_culprit():
    (scipy,) = read_suites(names=["SciPy"])
    lsoda = scipy.entry.known[0]
    assert lsoda.covers("scipy/integrate/_ivp/tests/test_ivp.py::test_integration_zero_rhs[LSODA]", ["other"])
    assert lsoda.covers("new.py::test", ["reset (scipy/integrate/_ode.py): rwork = zeros((lrw,), float)"])
    assert not lsoda.covers("new.py::test", ["other"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[", "not valid TOML"),
        ("", "libraries is missing"),
        ("[libraries.shop]", "libraries.shop.pytest is missing"),
        ('[libraries."../x"]\npytest = ["a"]', "not a package's name"),
        (SHOP + "pipy = []", "Did you mean 'pypi'?"),
        (SHOP + 'pypi = "numpy"', "must be a list"),
        (SHOP + 'tests_in = "sdsit"', "Did you mean 'sdist'?"),
        (SHOP + 'tests_in = "sdist"', "copy is missing"),
        (SHOP + 'tests_in = "sdist"\ncopy = ["a/../../b"]', "not a path inside the source"),
        (SHOP + 'tests_in = "tag"\ncopy = ["tests"]', "repository is missing"),
        (SHOP + 'known = [{title = "x"}]', "neither tests nor culprits"),
        (SHOP + SHOP.replace("shop", "Shop"), "shop twice"),
    ],
)
def test_a_bad_list_names_its_fault(tmp_path, text, message):
    (tmp_path / "list.toml").write_text(text)
    with pytest.raises(UsageError, match=r"list\.toml: ") as error:
        read_suites(tmp_path / "list.toml")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("arguments", "sweeps", "cases"),
    [
        ("", True, True),
        ("--sweep-budget 0", False, True),
        ("lmdb_getmulti", False, True),
        ("lmdb_getmulti --sweep-budget 60", True, True),
        ("--sweep lmdb", True, False),
    ],
)
def test_sweeps_are_on_unless_cases_are_named(tmp_path, arguments, sweeps, cases):
    done = leakbench("nightly", "--out", tmp_path, "--plan", "--device", "cpu", *arguments.split())
    work = {name for row in json.loads(done.stdout)["include"] for name in row["work"].split(", ")}
    assert ("the sweeps" in work, "lmdb" in work) == (sweeps, cases)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def test_only_the_named_plain_files_leave_an_sdist(tmp_path, monkeypatch):
    suite = Suite("shop", Entry(pytest=("tests",), tests_in="sdist", copy=("tests",)))
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name in ("tests/test_a.py", "tests2/b.py", "shop.py", "tests/../../escaped"):
            archive.addfile(tarfile.TarInfo(f"shop-1.0/{name}"), io.BytesIO())
    with only_index(tmp_path / "index", monkeypatch) as index:
        file = index.sdist("shop", "1.0", "")
        with pytest.raises(LeakbenchError, match="Its sdist has no tests"):
            copy_tests(suite, "1.0", tmp_path / "out/in")
        file.write_bytes(content.getvalue())
        copy_tests(suite, "1.0", tmp_path / "out/in")
        file.write_bytes(content.getvalue()[:40])
        with pytest.raises(MachineError, match="arrived damaged"):
            copy_tests(suite, "1.0", tmp_path / "out/in")
    assert files_in(tmp_path / "out") == ["in/tests/test_a.py"]


def test_tests_come_from_the_tag_of_the_release(tmp_path):
    (repository := tmp_path / "repository" / "tests").mkdir(parents=True)
    for release in ("1.0", "2.0"):
        (repository / f"test_{release[0]}.py").touch()
        commit(repository.parent)
        git(repository, "tag", f"v{release}")
    entry = Entry(pytest=("tests",), tests_in="tag", copy=("tests",), repository=repository.parent.as_uri())
    copy_tests(Suite("shop", entry), "1.0", tmp_path / "out")
    assert files_in(tmp_path / "out") == ["tests/test_1.py"]
    with pytest.raises(LeakbenchError, match=r"no tag 3\.0"):
        copy_tests(Suite("shop", entry), "3.0", tmp_path / "out")
