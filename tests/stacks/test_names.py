import pytest

from leakbench.catalog import Library, StackSpec
from leakbench.errors import UsageError
from leakbench.model.terms import Index
from leakbench.stacks import Package, ensure_stack, exact_spec
from leakbench.stacks.model import LOCAL_BUILD


@pytest.fixture(autouse=True)
def untouched_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path))
    yield
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "fields",
    [
        {"python": "../3.11"},
        {"pypi": ("--no-index",)},
        {"pypi": ("-r requirements.txt",)},
        {"conda": ("other-channel::numpy",)},
        {"conda": ("numpy[channel=other]",)},
        {"excludes": ("numpy\n--no-index",)},
        {"library": Library(package="../lmdb", version="1.0")},
        {"library": Library(package="lmdb", version="1.0/../..")},
        {"library": Library(package="lmdb", version="1.0 --no-index")},
    ],
)
def test_a_name_cannot_become_an_option_or_a_path(fields):
    with pytest.raises(UsageError, match="is not"):
        ensure_stack(StackSpec(**{"python": "3.11"} | fields))


@pytest.mark.parametrize(
    "package",
    [
        Package("--no-index", "1", Index.PYPI),
        Package("lmdb @ file:///elsewhere#", "1", Index.PYPI),
        Package("lmdb", "1\n--no-index", Index.PYPI),
        Package("other::numpy", "1", Index.CONDA, "0"),
        Package("numpy", "1", Index.CONDA, "0[channel=other]"),
    ],
)
def test_nor_can_a_name_from_a_result_file(package):
    with pytest.raises(UsageError, match="is not"):
        ensure_stack(exact_spec(None, [package], "3.11.7"))


@pytest.mark.parametrize(
    "fields", [{"pypi": ("APEX>=0.9",)}, {"library": Library(package="apex", version=None)}]
)
def test_pypis_apex_is_refused(fields):
    with pytest.raises(UsageError, match=r"unrelated Pyramid package.*install.repository"):
        ensure_stack(StackSpec(python="3.11", **fields))


def test_a_replay_never_takes_a_local_package_for_its_namesake_on_the_index():
    packages = [
        Package("leakbench", "0.1.0", Index.PYPI),
        Package("lmdb", "1.7.1", Index.PYPI),
        Package("pipeline", "1.0", Index.PYPI, LOCAL_BUILD),
    ]
    spec = exact_spec(None, packages, "3.11.7")
    assert (spec.python, spec.pypi) == ("3.11.7", ("lmdb==1.7.1",))


def test_a_result_without_a_python_cannot_be_replayed():
    with pytest.raises(UsageError, match="records no Python"):
        exact_spec(None, [])
