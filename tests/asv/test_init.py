import pytest

from fixtures.asv_history import copy_of_case
from leakbench.asv.project import project_files
from support import ROOT, leakbench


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


def test_with_cases_of_your_own_it_suggests_those(tmp_path):
    cases = copy_of_case(tmp_path, "mine")
    done = leakbench("init", "suite", cwd=tmp_path, env={"LEAKBENCH_CASES": "cases"})
    assert f"export LEAKBENCH_CASES={cases}\n  asv run --bench '^(mine)[.]'" in done.stdout
    assert "lmdb" not in done.stdout
