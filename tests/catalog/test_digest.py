import shutil

import pytest

from fixtures.asv_history import CASES
from leakbench.catalog import read_case
from leakbench.catalog.digest import workload_digest


@pytest.fixture
def case(tmp_path):
    folder = shutil.copytree(CASES / "forked_lmdb", tmp_path / "forked_lmdb")
    with (folder / "workload.py").open("a") as workload:
        workload.write("import helper\nDATA = 'rows.csv'\n")
    (folder / "helper.py").write_text("from deep import inner")
    (folder / "deep").mkdir()
    for name in ("deep/inner.py", "rows.csv", "README.md", "unrelated.py"):
        (folder / name).write_text("# text")
    return folder


def digest_of(folder):
    return workload_digest(read_case(folder).target("reported", "1.7.1"))


@pytest.mark.parametrize(
    ("file", "old", "new", "matters"),
    [
        ("workload.py", "import helper", "import helper, os", True),
        ("deep/inner.py", "# text", "SIZE=1", True),
        ("rows.csv", "text", "rows", True),
        ("case.toml", "items = 32", "items = 64", True),
        ("case.toml", "[stack]", '[stack]\nenv = { MODE = "1" }', True),
        ("case.toml", "[stack]", '[stack]\nexcludes = ["cffi"]', True),
        ("case.toml", 'fault = "library"', 'fault = "caller"', False),
        ("case.toml", "[releases]", '[releases]\n"9.0" = {}', False),
        ("README.md", "text", "more", False),
        ("unrelated.py", "text", "more", False),
    ],
)
def test_it_follows_only_what_changes_the_measurement(case, file, old, new, matters):
    before, text = digest_of(case), (case / file).read_text()
    assert old in text
    (case / file).write_text(text.replace(old, new))

    assert (digest_of(case) != before) == matters


def test_it_is_the_same_in_another_folder(case, tmp_path):
    assert digest_of(shutil.copytree(case, tmp_path / "elsewhere/forked_lmdb")) == digest_of(case)
