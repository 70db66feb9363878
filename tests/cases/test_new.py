"""`leakbench new`. test_own_cases_page.py measures what it writes."""

import resource

import pytest

from leakbench.catalog import read_case
from support import leakbench


def test_it_writes_a_case_that_is_found(tmp_path):
    folder = tmp_path / "team's cases"
    folder.mkdir()

    process = leakbench("new", "my_loader", cwd=folder)

    assert process.returncode == 0, process.stderr
    assert {file.name for file in (folder / "my_loader").iterdir()} == {
        "case.toml",
        "workload.py",
        "README.md",
    }
    case = read_case(folder / "my_loader")
    assert case.control_of("reported")
    assert "leakbench run my_loader" in (case.folder / "README.md").read_text()
    assert "my_loader" in leakbench("list", env={"LEAKBENCH_CASES": folder}).stdout


@pytest.mark.parametrize(
    "name", ["../outside", "a/b", "{root}/absolute", ".", "", "my-case", "1st", "a b", "a\n"]
)
def test_a_bad_name_writes_nothing(tmp_path, name):
    (tmp_path / "work").mkdir()

    process = leakbench("new", name.format(root=tmp_path), cwd=tmp_path / "work")

    assert process.returncode == 2
    assert "is not a case's name" in process.stderr
    assert list(tmp_path.rglob("*")) == [tmp_path / "work"]


def test_it_keeps_an_existing_folder(tmp_path):
    workload = tmp_path / "mine" / "workload.py"
    workload.parent.mkdir()
    workload.write_text("my work")

    process = leakbench("new", "mine", cwd=tmp_path)

    assert process.returncode == 2
    assert "already exists" in process.stderr
    assert list(workload.parent.iterdir()) == [workload]
    assert workload.read_text() == "my work"


def test_it_does_not_write_through_a_link(tmp_path):
    (tmp_path / "mine").symlink_to(tmp_path / "elsewhere")

    assert leakbench("new", "mine", cwd=tmp_path).returncode == 2
    assert not (tmp_path / "elsewhere").exists()


def test_it_refuses_the_name_of_another_case(tmp_path):
    process = leakbench("new", "lmdb_workers", cwd=tmp_path)

    assert process.returncode == 2
    assert "already a case named lmdb_workers" in process.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_failed_write_leaves_no_half_case(tmp_path):
    def allow_only_tiny_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    process = leakbench(
        "new", "mine", cwd=tmp_path, preexec_fn=allow_only_tiny_files, env={"PYTHONDONTWRITEBYTECODE": 1}
    )

    assert process.returncode == 3
    assert "Cannot write" in process.stderr
    assert list(tmp_path.iterdir()) == []
