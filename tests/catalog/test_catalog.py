from datetime import date

import pytest

from leakbench.catalog import case_folders, load_cases, read_case
from leakbench.errors import UsageError
from leakbench.model.terms import Device
from support import leakbench

CASE = """\
title = "Données"
library = "lmdb"
step = { name = "batch", items = 32, item = "transaction" }

[stack]
python = "3.11"
frozen = 2026-12-01
conda = ["pytorch-cpu=2.13", "numpy"]
env = { A = "1" }

[devices.cuda]
conda = ["numpy"]
pypi = ["torch==2.11.0"]

[releases]
"0.98" = { python = "3.8" }
"1.10.0" = {}
"1.6.2" = { env = { B = "2" } }

[variants.reported]
expect = { "<1.7" = ["reclaimable", "flat"], ">=1.7" = "leak" }
cuda = { gpu = "H100", releases = ">=1.7" }

[variants.control]
control = true
only = ">=1"
"""


@pytest.fixture
def write(tmp_path):
    def case(content):
        folder = tmp_path / "my cases é" / "mine"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "case.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        (folder / "workload.py").touch()
        return folder

    return case


def test_layers_replace_keys_and_merge_the_environment(write):
    case = read_case(write(CASE))
    target = case.target("reported", "1.6.2", Device.CUDA)
    assert (target.stack.conda, target.stack.pypi) == (("numpy",), ("torch==2.11.0",))
    assert (target.stack.python, target.stack.frozen) == ("3.11", date(2026, 12, 1))
    assert target.env == {"A": "1", "B": "2"}


def test_releases_are_in_version_order_and_the_newest_is_the_default(write):
    case = read_case(write(CASE))
    assert case.releases("reported") == ["0.98", "1.6.2", "1.10.0"]
    assert case.releases("control") == ["1.6.2", "1.10.0"]
    assert case.target("reported").release == "1.10.0"
    assert "only on lmdb >=1" in case.target("control", "0.98").skip


@pytest.mark.parametrize(
    ("release", "python"), [("0.94", "3.8"), ("0.99", "3.8"), ("1.0.0", "3.11"), ("9", "3.11")]
)
def test_a_release_that_is_not_pinned_takes_the_nearest_stack(write, release, python):
    stack = read_case(write(CASE)).target("reported", release).stack
    assert (stack.python, stack.library.version) == (python, release)


def test_expectations_follow_the_release_and_are_unverified_where_no_gpu_saw_them(write):
    case = read_case(write(CASE))
    assert case.target("reported", "1.6.2").expectation.verdicts == ("reclaimable", "flat")
    assert case.target("reported", "1.10.0").expectation.verdicts == ("leak",)
    assert "leak" not in case.target("control").expectation.verdicts
    verified = [case.target("reported", r, Device.CUDA).expectation.verified for r in ("1.6.2", "1.10.0")]
    assert verified == [False, True]
    assert not case.target("control", device=Device.CUDA).expectation.verified


def test_a_librarys_name_is_folded_to_lower_case(write):
    assert read_case(write(CASE.replace('"lmdb"', '"LMDB"'))).target("reported").library == "lmdb"


def test_a_file_saved_on_windows_reads_like_a_clean_one(write):
    clean = read_case(write(CASE))
    assert read_case(write(CASE.replace("\n", "\r\n").encode("utf-8-sig"))) == clean


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("library =", "libary =", "no key 'libary'. Did you mean 'library'?"),
        ('library = "lmdb"', "", "library is missing"),
        (
            '{ python = "3.8" }',
            '{ pyhton = "3.8" }',
            "releases.\"0.98\" has no key 'pyhton'. Did you mean 'python'?",
        ),
        ('"leak"', '"leek"', "variants.reported.expect.\">=1.7\" has no value 'leek'. Did you mean 'leak'?"),
        ("devices.cuda", "devices.cdua", "Did you mean 'cuda'?"),
        ('python = "3.11"', "python = 3.10", "stack.python must be text in quotes"),
        ('"1.10.0" = {}', "1.10.0 = {}", "needs quotes"),
        ('"1.10.0"', '"latest"', "'latest' is not a version"),
        ('"<1.7"', '"1.7"', "is not a range of releases"),
        ('conda = ["numpy"]', 'conda = "numpy"', "devices.cuda.conda must be a list"),
        ('conda = ["numpy"]', 'conda = ["other::numpy"]', "devices.cuda.conda"),
        ('"torch==2.11.0"', '"--index-url=x"', "devices.cuda.pypi"),
        ('"lmdb"', '"-e ."', "library: '-e .'"),
        ('"lmdb"', '"lmdb."', "library: 'lmdb.'"),
        ('"1.10.0"', '"1.10.0-rc1"', "write '1.10.0-rc1' as \"1.10.0rc1\""),
        ("control = true", 'function = "step()"', "variants.control.function"),
        ("variants.control", 'variants."../x"', "'../x' is not a name"),
        ("control = true", 'against = "reportd"', "Did you mean 'reported'?"),
        ('only = ">=1"', 'only = ">=5"', "leaves no pinned release"),
        ("items = 32", "items = 0", "step.items must be a whole number >= 1, not 0"),
        ('"flat"]', '"flta"]', "expect.\"<1.7\" has no value 'flta'. Did you mean 'flat'?"),
        ('title = "Données"', 'fault = "libary"', "fault has no value 'libary'. Did you mean 'library'?"),
        ('{ B = "2" }', "{ B = 2 }", 'releases."1.6.2".env.B must be text in quotes, not 2'),
        ("2026-12-01", '"yesterday"', "stack.frozen cannot be 'yesterday'"),
        ("2026-12-01", "2026", "stack.frozen must be a date such as"),
        ("items = 32", "items = true", "step.items"),
        ("[stack]", "[stack", "line 5"),
        ("Données", "x" * 2**20, "over the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_names_the_file_the_key_and_the_nearest_word(write, old, new, words):
    folder = write(CASE.replace(old, new))
    with pytest.raises(UsageError) as caught:
        read_case(folder)
    assert str(folder / "case.toml") in str(caught.value)
    assert words in str(caught.value)


def test_another_encoding_is_refused_with_the_remedy(write):
    with pytest.raises(UsageError, match="not UTF-8"):
        read_case(write(CASE.encode("utf-16")))


def test_a_bad_case_does_not_hide_the_others(write):
    process = leakbench("list", env={"LEAKBENCH_CASES": write("library = 1").parent})
    assert process.returncode == 2
    assert "lmdb_workers" in process.stdout
    assert "case.toml: library must be text" in process.stderr


def test_own_cases_join_the_catalog_and_cannot_take_a_name(write, monkeypatch):
    folder = write(CASE)
    monkeypatch.setenv("LEAKBENCH_CASES", str(folder.parent))
    assert {"mine", "lmdb_workers"} <= {case.name for case in load_cases()[0]}
    folder.rename(folder.with_name("lmdb_workers"))
    with pytest.raises(UsageError, match="same name"):
        case_folders()
