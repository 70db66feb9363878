"""leakbench as a user gets it: installed into a clean environment, far from the checkout."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import msgspec
import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from leakbench.catalog import StackSpec, case_folders
from leakbench.stacks import ensure_stack
from package_index import project
from support import FROZEN, ROOT

pytestmark = pytest.mark.stack
NOBODY = 65534
# msgspec resolves a record's types only when it first decodes one, which a warm cache may never make it do.
DECODE_A_BUILD = """
import msgspec
from leakbench.stacks.builder import Build
msgspec.json.Decoder(Build)
"""


def run(*argv, **options):
    process = subprocess.run(
        list(map(str, argv)), capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def python(version):
    return ensure_stack(StackSpec(python=version, frozen=FROZEN)).python


def build_wheel(folder):
    run(find_uv_bin(), "build", "--system-certs", "--out-dir", folder, ROOT)  # by way of the sdist
    return next(folder.glob("*.whl"))


def use(environment, folder, variants, revision, **options):
    """Runs lmdb_workers, then asv in a folder that `init` prepares. The environment is not activated."""
    leakbench, asv = environment / "bin/leakbench", environment / "bin/asv"
    listed = run(leakbench, "list", cwd=folder, **options)
    assert all(name in listed for name in case_folders())
    assert run(leakbench, "lock", "lmdb_workers", cwd=folder, **options).startswith("0 locks written")
    run(leakbench, "run", variants, "--json", "out.json", cwd=folder, **options)
    assert json.loads((folder / "out.json").read_text())["results"][0]["verdict"] == "leak"
    run(leakbench, "init", "my suite", cwd=folder, **options)
    run(asv, "run", *revision, cwd=folder / "my suite", **options)
    run(asv, "publish", cwd=folder / "my suite", **options)
    measured = [json.loads(file.read_text()) for file in (folder / "my suite").rglob("*.reported.cpu.json")]
    assert "leak" in {file["results"][0]["verdict"] for file in measured}


def test_the_wheel_works_on_the_oldest_python(tmp_path):
    wheel, environment = build_wheel(tmp_path), tmp_path / "environment"
    run(find_uv_bin(), "venv", "--python", python("3.10"), environment)
    run(find_uv_bin(), "pip", "install", "--system-certs", "--python", environment, wheel)
    run(environment / "bin/python", "-c", DECODE_A_BUILD)
    use(environment, tmp_path, "lmdb_workers:reported", ["lmdb-1.8.1^!", "--bench", "lmdb_getmulti"])


@pytest.mark.full
def test_it_works_with_the_oldest_release_of_every_dependency(tmp_path, monkeypatch):
    wheel, environment = build_wheel(tmp_path), tmp_path / "environment"
    # Pinned as well, or the newest release of an indirect dependency would lift some above their bounds.
    declared = msgspec.toml.decode((ROOT / "pyproject.toml").read_bytes())["project"]["dependencies"]
    assert all(
        {specifier.operator for specifier in Requirement(text).specifier} & {">=", "=="} for text in declared
    )
    oldest = [text.replace(">=", "==") for text in declared]
    run(find_uv_bin(), "venv", "--python", python("3.10"), environment)
    install = ["pip", "install", "--system-certs", "--resolution=lowest-direct", "--python", environment]
    run(find_uv_bin(), *install, wheel, *oldest)
    leakbench = environment / "bin/leakbench"
    for command in ("check", "run", "bisect", "report", "watch", "nightly"):
        assert "--help" in run(leakbench, command, "--help")
    use(environment, tmp_path, "lmdb_workers:reported", ["lmdb-1.8.1^!", "--bench", "lmdb_getmulti"])

    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))  # so that both layers are built
    project(tmp_path / "six", "six", "kept = []\ndef step(): kept.append(b'x' * len(range(20_000)))")
    (tmp_path / "work.py").write_text("import six\ndef step(): getattr(six, 'step', int)()")
    found = run(
        leakbench,
        "bisect",
        "work.py:step",
        "--package=six",
        "--to=./six",
        "--from=1.16.0",
        "--python=3.11",
        cwd=tmp_path,
    )
    assert "introduced between six 1.16.0 and local" in found
    run(leakbench, "report", "work.py:step", "--with=./six", "--out=report", cwd=tmp_path)
    assert (tmp_path / "report/memory.png").exists()


@pytest.fixture(scope="module")
def home():
    """Outside pytest's own folder, which no other user may enter."""
    folder = Path(tempfile.mkdtemp(prefix="leakbench-é-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.full
@pytest.mark.parametrize(
    ("version", "source"), [("3.10", "git"), ("3.13", "wheel"), ("3.13", "git"), ("3.10", "wheel")]
)
def test_pip_installs_it_for_a_user_who_is_not_root(home, version, source, monkeypatch):
    folder = home / f"{version}-{source}"
    folder.mkdir()
    monkeypatch.setenv("LEAKBENCH_CACHE", str(home / "pythons"))
    interpreter = python(version).resolve()
    if source == "git":
        run("git", "clone", "--quiet", "--no-hardlinks", ROOT, folder / "clone")
    package = f"git+{(folder / 'clone').as_uri()}" if source == "git" else build_wheel(folder)
    env = {key: value for key, value in os.environ.items() if not key.startswith(("LEAKBENCH_", "XDG_"))}
    options = {"env": env | {"HOME": str(home), "PATH": "/usr/bin:/bin"}}
    if os.geteuid() == 0:
        run("chown", "-R", f"{NOBODY}:{NOBODY}", home)
        options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    run(interpreter, "-m", "venv", folder / "environment", cwd=folder, **options)
    run(folder / "environment/bin/python", "-m", "pip", "install", package, cwd=folder, **options)
    use(
        folder / "environment",
        folder,
        "lmdb_workers",
        ["lmdb-1.8.1^!", "--bench", "lmdb_getmulti"],
        **options,
    )
