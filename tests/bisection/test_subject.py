from pathlib import Path

import pytest

from leakbench.bisection import Subject
from leakbench.catalog import Library, StackSpec, Target, load_case
from leakbench.model.terms import Index


@pytest.fixture(autouse=True)
def nothing_built(monkeypatch):
    monkeypatch.setattr("leakbench.bisection.subject.ensure_stack", lambda spec, progress: None)


def at(case_name, package, version):
    return Subject.of(load_case(case_name).target("reported"), package).prepare(version, print)[0]


def test_only_the_cases_library_changes():
    pinned = load_case("lmdb_workers").target("reported", "1.6.2")
    assert at("lmdb_workers", "LMDB", "1.6.2") == pinned


def test_a_package_from_conda_is_bisected_there_and_the_library_stays():
    stack = at("lmdb_workers", "torch", "2.8.0").stack
    assert stack.library == Library(package="pytorch-cpu", version="2.8.0", index=Index.CONDA)
    assert (stack.conda, stack.pypi) == (("numpy",), ("lmdb==3.0.0",))


def test_a_library_without_its_dependencies_stays_so():
    stack = at("ffcv_early_break", "tqdm", "4.60.0").stack
    assert stack.library == Library(package="ffcv", version="1.0.2", dependencies=False)
    assert "tqdm==4.60.0" in stack.pypi


def test_a_users_pin_of_the_package_gives_way_and_keeps_its_extras():
    spec = StackSpec(python="3.11", pypi=("pandas[parquet]==2.2.0", "numpy==2.2.6"))
    target = Target(case="mine", variant="load", file=Path("mine.py"), function="load", stack=spec)
    stack = Subject.of(target, "pandas").prepare("2.1.0", print)[0].stack
    assert stack.pypi == ("pandas[parquet]", "numpy==2.2.6")
    assert stack.library == Library(package="pandas", version="2.1.0")
