"""What a person has done to a draft survives every later run."""

import json
import shutil
from pathlib import Path

import pytest

from leakbench.report.folder import check_folder, folder_for_draft, write_files
from leakbench.results.sweeps import Leak, Sweep
from leakbench.sharding import Shard
from leakbench.sweep.folder import name_for, write_sweep
from leakbench.sweep.merging import merge_sweeps
from support import ROOT, leakbench

NAMES = ["issue.md", "repro.py", "environment.yml", "memory.png", "lib/helper.py", "result.json"]
REPORT = f"reports/{name_for('test_a.py::test_a')}"


def draft(version):
    files = {Path(name): f"{name} of {version}".encode() for name in NAMES}
    return files | {Path("result.json"): b'{"format":1,"results":["%s"]}\n' % version.encode()}


def write(out, version):
    folder = folder_for_draft(out)
    write_files(folder, draft(version))
    return folder


def edit(path):
    path.write_bytes(path.read_bytes().replace(b"first", b"mine"))


def contents(folder):
    return {name: (folder / name).read_bytes() for name in NAMES}


@pytest.mark.parametrize("name", NAMES)
def test_an_edited_draft_stays_whole_and_the_new_one_is_replaced_in_its_turn(tmp_path, name):
    write(tmp_path, "first")
    edit(tmp_path / name)
    before = contents(tmp_path)

    check_folder(tmp_path, Path("job.py"))
    folders = [write(tmp_path, "second"), write(tmp_path, "third")]

    assert contents(tmp_path) == before
    assert folders == [tmp_path / "draft-2"] * 2
    assert (tmp_path / "draft-2/repro.py").read_text() == "repro.py of third"


def test_an_unedited_draft_is_replaced_around_added_files(tmp_path):
    write(tmp_path, "first")
    (tmp_path / "notes.md").write_text("mine")
    shorter = {name: text for name, text in draft("second").items() if name.suffix in (".md", ".json")}

    write_files(folder_for_draft(tmp_path), shorter)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["issue.md", "notes.md", "result.json"]
    assert (tmp_path / "issue.md").read_text() == "issue.md of second"


def test_the_users_own_module_never_counts_as_a_copy(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/helper.py").write_text("lib/helper.py of first")

    write(tmp_path, "first")
    write(tmp_path, "second")

    assert (tmp_path / "lib/helper.py").read_text() == "lib/helper.py of first"


def test_a_draft_of_an_earlier_release_is_kept(tmp_path):
    old = ROOT / "tests/fixtures/format-1.json"
    (tmp_path / "issue.md").write_text("My title. Written by leakbench report.")
    shutil.copy(old, tmp_path / "result.json")

    assert write(tmp_path, "second") == tmp_path / "draft-2"
    assert (tmp_path / "result.json").read_bytes() == old.read_bytes()


def test_an_edit_that_is_made_while_the_second_report_measures(tmp_path):
    issue = write(tmp_path / "out", "first") / "issue.md"
    (tmp_path / "job.py").write_text(f"open({str(issue)!r}, 'w').write('mine')\ndef step(): pass\n")

    process = leakbench("report", "job.py:step", "--out", "out", cwd=tmp_path)

    assert process.returncode == 0, process.stderr
    assert issue.read_text() == "mine"
    assert "you have edited issue.md. The new draft is in out/draft-2." in process.stderr
    assert leakbench("show", "out/draft-2/result.json", cwd=tmp_path).returncode == 0


def swept(out, version=None):
    """A sweep's folder, with one leak if a version of its draft is given."""
    leaks = ()
    if version:
        write_files(out / REPORT, draft(version))
        known = {"culprits": ("a",), "evidence": "", "bytes_per_run": 1}
        leaks = (Leak(tests=("test_a.py::test_a",), title=version, report=REPORT, **known),)
    return write_sweep(out, Sweep(format=1, leaks=leaks, shard=Shard()))


@pytest.mark.parametrize("name", ["issue.md", "notes.md"])
def test_a_stale_report_that_was_worked_on_is_kept(tmp_path, name):
    swept(tmp_path, "first")
    (tmp_path / REPORT / name).write_text("mine")

    assert swept(tmp_path).kept == (REPORT,)
    assert (tmp_path / REPORT / name).read_text() == "mine"


def test_a_stale_report_that_was_only_run_is_removed(tmp_path):
    swept(tmp_path, "first")
    (tmp_path / REPORT / "lib/__pycache__").mkdir()
    (tmp_path / REPORT / "lib/__pycache__/helper.pyc").touch()

    assert swept(tmp_path).kept == ()
    assert not (tmp_path / REPORT).exists()
    assert (tmp_path / "summary.md").read_text().startswith("# No leak")


def test_an_edited_summary_is_kept_with_the_reports_that_it_links_to(tmp_path):
    swept(tmp_path, "first")
    edit(tmp_path / "summary.md")

    later = [swept(tmp_path), swept(tmp_path)]

    assert [sweep.summary for sweep in later] == ["summary-2.md"] * 2
    assert later[1].kept == ("summary.md", REPORT)
    assert "## mine" in (tmp_path / "summary.md").read_text()


def test_merging_again_replaces_only_what_was_not_edited(tmp_path):
    out = tmp_path / "all"
    for version in ("zeroth", "first"):
        swept(tmp_path / version, version)
        merge_sweeps(out, [tmp_path / version], None)
    edit(out / REPORT / "issue.md")
    swept(tmp_path / "second", "second")

    process = leakbench("sweep", "--out", out, "--merge", tmp_path / "second")

    assert process.returncode == 1, process.stderr
    assert (out / REPORT / "issue.md").read_text() == "issue.md of mine"
    assert (out / REPORT / "repro.py").read_text() == "repro.py of first"
    assert json.loads((out / "sweep.json").read_text())["leaks"][0]["report"] == f"{REPORT}-2"
    assert f"kept     {out / REPORT}\n" in process.stdout
