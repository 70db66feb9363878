from pathlib import Path

from leakbench.report.folder import write_files
from leakbench.report.neighbours import neighbours


def test_packages_are_followed_and_a_checkout_is_not_taken_for_the_library(tmp_path):
    for name, text in {"data/__init__.py": "import util, numpy", "util.py": "(", "lmdb/setup.py": ""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    files, others = neighbours("import lmdb\ndef f():\n    import data.rows", tmp_path, {"lmdb"})

    assert (list(map(str, files)), others) == (["data/__init__.py", "util.py"], {"lmdb", "numpy"})


def test_a_copy_never_replaces_a_file_that_no_report_wrote(tmp_path):
    (tmp_path / "util.py").write_text("mine")

    assert write_files(tmp_path, {Path("util.py"): b"copy"}) == ()
    assert (tmp_path / "util.py").read_text() == "mine"
