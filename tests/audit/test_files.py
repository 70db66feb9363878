"""Each format, as tools write it and as people save it."""

import json
import sys

import pytest

REQUIREMENTS = """\
# Made by hand, in a café
--index-url https://index.example/simple
--only-final :all:
other==1.0
Leaky_LIB[fast, safe] == 1.2 ; python_version >= "3" \\
    --hash=sha256:0123 \\
\t--hash=sha256:4567
    # via other
"""
UV_LOCK = """\
version = 1
requires-python = ">=3.10"

[[package]]
name = "app"
source = { editable = "." }
dependencies = [{ name = "leaky-lib", marker = "sys_platform == 'sunos5'" }]

[[package]]
name = "leaky-lib"
version = "1.2"
source = { registry = "https://index.example/simple" }
"""
POETRY_LOCK = """\
[[package]]
name = "Leaky.Lib"
version = "1.2"
groups = ["main", "dev"]
markers = {main = "sys_platform == \\"sunos5\\"", dev = "sys_platform == \\"aix\\""}

[package.dependencies]
other = [{version = ">=1", markers = "python_version < \\"3\\""}]

[metadata]
lock-version = "2.1"
"""
PYLOCK = """\
lock-version = "1.0"
created-by = "uv"

[[packages]]
name = "leaky-lib"
version = "1.2"
marker = "sys_platform == 'sunos5'"

[[packages.wheels]]
url = "https://index.example/leaky_lib-1.2-py3-none-any.whl"
"""
ENVIRONMENT = """\
name: work
dependencies:
  - python=3.11
  - pip
  - pip:
      - leaky-lib==1.2; sys_platform == 'sunos5'  # the last that works
"""
LOCKS = {
    "uv.lock": UV_LOCK,
    "poetry.lock": POETRY_LOCK,
    "pylock.toml": PYLOCK,
    "environment.yml": ENVIRONMENT,
}
SAMPLES = {"requirements.txt": REQUIREMENTS, **LOCKS}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_from_windows_reads_like_a_clean_one(audit_of, name):
    clean = audit_of(SAMPLES[name], name)
    assert clean.versions == ["1.2"]
    assert clean.code == 1
    from_windows = SAMPLES[name].replace("\n", "\r\n").encode("utf-8-sig")
    assert audit_of(from_windows, name).data == clean.data
    assert audit_of(SAMPLES[name], name.upper()).versions == ["1.2"]


@pytest.mark.parametrize("name", ["requirements.txt", "environment.yml"])
@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_the_other_encodings_of_windows_are_read(audit_of, name, encoding):
    assert audit_of(f"{SAMPLES[name]}# déjà vu".encode(encoding), name).versions == ["1.2"]


def test_an_empty_file_is_not_called_free_of_leaks(audit_of):
    assert audit_of("").text == "requirements.txt has no packages, so nothing was audited.\n"


@pytest.mark.parametrize("name", LOCKS)
def test_a_lock_counts_for_every_machine_unless_a_python_is_named(audit_of, name):
    assert "sunos5" in audit_of(LOCKS[name], name).answers[0]["marker"]
    narrowed = audit_of(LOCKS[name], name, "--python", sys.executable)
    assert narrowed.code == 0
    assert [package["package"] for package in narrowed.data["left_out"]] == ["leaky-lib"]


def test_a_requirement_whose_marker_does_not_hold_is_named_and_left_out(audit_of):
    done = audit_of("leaky-lib==1.0; python_version < '3'\nleaky-lib==2.0; python_version >= '3'")
    assert done.versions == ["2.0"]
    assert "do not hold for this Python: leaky-lib 1.0." in done.text
    assert audit_of("leaky-lib==1.0; extra == 'gpu'").versions == ["1.0"]


def test_a_version_that_is_locked_twice_counts_once_with_both_markers(audit_of):
    second = PYLOCK[PYLOCK.index("[[packages]]") :].replace("sunos5", "aix")
    (found,) = audit_of(PYLOCK + second, "pylock.toml").answers
    assert found["marker"] == 'sys_platform == "sunos5" or sys_platform == "aix"'


def test_includes_are_followed_from_their_own_folder_and_only_once(audit_of, tmp_path):
    (tmp_path / "more files").mkdir()
    (tmp_path / "more files/base.txt").write_text("-r ../requirements.txt\n--requirement=pins.txt")
    (tmp_path / "more files/pins.txt").write_text("\nleaky-lib==1.2")
    (found,) = audit_of('-r "more files/base.txt"').answers
    assert (found["file"], found["line"]) == ("more files/pins.txt", 2)


def test_a_constraint_pins_a_name_and_adds_no_package(audit_of, tmp_path):
    (tmp_path / "pins.txt").write_text("leaky-lib==1.2")
    assert audit_of("-c pins.txt\nleaky_lib>=1").versions == ["1.2"]
    assert audit_of("-r pins.txt\nleaky_lib").versions == ["1.2"]
    assert audit_of("-c pins.txt\nother").versions == []
    assert audit_of("dependencies:\n- pip:\n  - -r pins.txt", "environment.yaml").versions == ["1.2"]


@pytest.mark.parametrize(
    ("line", "version", "answer"),
    [
        (
            "leaky-lib @ https://u:TOKEN@host.example/leaky_lib-1.2-py3-none-any.whl?key=TOKEN",
            "1.2",
            "affected",
        ),
        ("./wheels/leaky_lib-1.2.tar.gz", "1.2", "affected"),
        ("leaky-lib==1.2 --config-settings key=TOKEN", "1.2", "affected"),
        ("leaky-lib @ https://TOKEN@host.example/archive/release-1.2.tar.gz", None, "unknown"),
        ("leaky-lib @ git+https://TOKEN@host.example/lib.git@1.2", None, "unknown"),
        ("-e git+https://TOKEN@host.example/lib.git#egg=leaky_lib", None, "unknown"),
    ],
)
def test_a_url_gives_a_release_only_if_it_names_one_and_is_never_shown(audit_of, line, version, answer):
    done = audit_of(f"{line}\nhttps://TOKEN@host.example/nameless.zip\n-e .")
    assert [(found["version"], found["answer"]) for found in done.answers] == [(version, answer)]
    assert [package["line"] for package in done.data["unknown_packages"]] == [2, 3]
    assert "TOKEN" not in done.text + json.dumps(done.data)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("uv.lock", "registry =", "git ="),
        ("poetry.lock", "groups =", 'source = {type = "directory"}\ngroups ='),
        ("pylock.toml", "marker =", 'vcs = {type = "git"}\nmarker ='),
    ],
)
def test_locked_code_from_a_repository_is_no_release(audit_of, name, old, new):
    assert audit_of(LOCKS[name].replace(old, new), name).answers[0]["answer"] == "unknown"


@pytest.mark.parametrize(
    ("specification", "version", "versions", "answer"),
    [
        ("Leaky-Lib=1.2=py311_0", "1.2", None, "affected"),
        ("conda-forge::leaky-lib=1.2.0", "1.2.0", None, "affected"),
        ("leaky-lib 1.2", "1.2", None, "affected"),
        ("leaky-lib=1.1", None, "==1.1.*", "likely-affected"),
        ("leaky-lib >=2, <3", None, "<3,>=2", "likely-not-affected"),
        ("leaky-lib 1.0|1.2", None, None, "unknown"),
        ("leaky-lib=*=cpu*", None, None, "unknown"),
    ],
)
def test_condas_specifications(audit_of, specification, version, versions, answer):
    (found,) = audit_of(f"dependencies:\n  - {specification}\n  - pip:\n", "environment.yml").answers
    assert (found["version"], found["range"], found["answer"]) == (version, versions, answer)


def test_other_names_of_a_library_count_and_a_c_library_of_its_name_does_not(audit_of):
    listed = "dependencies: [lmdb, python-lmdb, pip: [onnxruntime-gpu==1.20.1]]"
    data = audit_of(listed, "environment.yml").data
    assert {(found["package"], found["library"]) for found in data["findings"]} == {
        ("python-lmdb", "lmdb"),
        ("onnxruntime-gpu", "onnxruntime"),
    }
    assert [package["package"] for package in data["unknown_packages"]] == ["lmdb"]


@pytest.mark.parametrize(
    ("name", "content", "line", "problem"),
    [
        ("requirements.txt", "a==1 \\\n --hash=x\nb=1", 3, "not a requirement"),
        ("requirements.txt", "a\n<<<<<<< HEAD", 2, "not a requirement"),
        ("requirements.txt", "a==1/2", 1, "not a requirement"),
        ("requirements.txt", "a - 1.2", 1, "not a requirement"),
        ("requirements.txt", "a b @ https://TOKEN@host.example/a.zip", 1, "not a requirement"),
        ("requirements.txt", "a; python_version >", 1, "not a requirement"),
        ("requirements.txt", "\n--requirment base.txt", 2, "does not accept this option"),
        ("requirements.txt", "-r 'base.txt", 1, "does not accept this option"),
        ("requirements.txt", "-r a.txt b.txt", 1, "belong to no option"),
        ("requirements.txt", "\n-r gone.txt", 2, "gone.txt, which is not a file"),
        ("requirements.txt", "-r https://TOKEN@host.example/base.txt", 1, "uses no network"),
        ("requirements.txt", b"a\ncaf\xe9", 2, "not a requirement"),
        ("uv.lock", UV_LOCK.replace('"1.2"', '"1.2'), 11, "not valid TOML"),
        ("uv.lock", UV_LOCK[:-10], 12, "not valid TOML"),
        ("uv.lock", UV_LOCK.replace('"1.2"', "1.2"), 9, "is damaged"),
        ("uv.lock", UV_LOCK.replace('"1.2"', '"TOKEN"'), 9, "version of the package"),
        ("uv.lock", UV_LOCK.replace('version = "1.2"', ""), 9, "has no version"),
        ("poetry.lock", POETRY_LOCK.replace("name =", "nam ="), 1, "`name`"),
        ("pylock.toml", PYLOCK.replace("==", "="), 4, "a marker"),
        ("pylock.toml", PYLOCK.replace('"leaky-lib"', '""'), 4, "name of the package"),
        ("environment.yml", ENVIRONMENT.replace("  - pip\n", "\t- pip\n"), 4, "not valid YAML"),
        ("environment.yml", ENVIRONMENT.replace("=3.11", ">>3"), 3, "not a conda package"),
        ("environment.yml", ENVIRONMENT.replace("python=", "python: "), 3, "not a conda package"),
        ("environment.yml", ENVIRONMENT.replace("==1.2", "=1.2"), 6, "not a requirement"),
        ("environment.yml", "name: a\ndependencies: numpy", 2, "a list must stand here"),
        ("environment.yml", "name: a\n# \a\n", 2, "control character"),
    ],
)
def test_a_damaged_file_gets_an_error_with_its_line(audit_of, name, content, line, problem):
    done = audit_of(content, name)
    assert done.code == 2
    assert f"{name}, line {line}: " in done.text
    assert problem in done.text
    assert "TOKEN" not in done.text
    assert done.data is None


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("uv.lock", "", "locks no package"),
        ("pylock.toml", 'lock-version = "2.0"', "Upgrade leakbench"),
        ("pyproject.toml", "", "does not read pyproject.toml"),
        ("environment.yml", "- a", "has no `dependencies:`"),
    ],
)
def test_another_kind_of_file_does_not_pass(audit_of, name, content, problem):
    done = audit_of(content, name)
    assert done.code == 2
    assert problem in done.text


def test_a_wrong_path_is_explained_and_the_input_is_never_overwritten(command, tmp_path):
    (tmp_path / "uv.lock").write_text(UV_LOCK)
    for arguments, problem in (
        (["gone.txt"], "Cannot read gone.txt"),
        (["."], "such as uv.lock"),
        (["--python", "gone"], "Cannot run"),
        (["uv.lock", "--json", "./uv.lock"], "would overwrite"),
    ):
        done = command("audit", *arguments)
        assert done.code == 2
        assert problem in done.text
    assert (tmp_path / "uv.lock").read_text() == UV_LOCK
