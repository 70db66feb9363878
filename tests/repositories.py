"""Small git repositories whose commits build without any package index."""

import subprocess

from package_index import git

CLEAN = "def step(): return bytes(100_000)"
LEAKING = "kept = []\ndef step(): kept.append(b'x' * len(range(20_000)))"
BROKEN = None  # in place of a module's source, for a commit that does not build

_PYPROJECT = """
build-system = {requires = [], build-backend = "backend", backend-path = ["."]}
project = {name = "loader", version = "1.0"}
"""
# With BUILD_LOG set, each build adds its commit to that file.
_BACKEND = """
import os, pathlib, subprocess, zipfile

def build_wheel(folder, *options):
    if "BUILD_LOG" in os.environ:
        with open(os.environ["BUILD_LOG"], "a") as log:
            subprocess.run(["git", "rev-parse", "HEAD"], stdout=log, check=True)
    file, record = "loader-1.0-py3-none-any.whl", "loader-1.0.dist-info"
    requires = pathlib.Path("requires.txt").read_text().splitlines()
    lines = ["Metadata-Version: 2.1", "Name: loader", "Version: 1.0"]
    lines += [f"Requires-Dist: {text}" for text in requires]
    with zipfile.ZipFile(f"{folder}/{file}", "w") as wheel:
        wheel.write("loader.py")
        for module in pathlib.Path("vendor").glob("*.py"):
            wheel.write(module, module.name)
        wheel.writestr(f"{record}/METADATA", "\\n".join(lines) + "\\n")
        wheel.writestr(f"{record}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any")
        wheel.writestr(f"{record}/RECORD", "")
    return file
"""


def start(folder):
    folder.mkdir(parents=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    return folder


def add_commit(folder, source, subject="Change", requires=()):
    """A commit of the package `loader`, whose one module has this source. Returns its hash."""
    (folder / "pyproject.toml").write_text(_PYPROJECT)
    (folder / "backend.py").write_text(_BACKEND)
    (folder / "requires.txt").write_text("".join(f"{text}\n" for text in requires))
    if source is BROKEN:
        (folder / "loader.py").unlink(missing_ok=True)
    else:
        (folder / "loader.py").write_text(source)
    return commit_all(folder, subject)


def commit_all(folder, subject):
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", f"--message={subject}")
    return git(folder, "rev-parse", "HEAD")


def history(folder, parents):
    """Empty commits, made at once. `parents` maps each name to those of its parents. Returns their hashes."""
    start(folder)
    marks = {name: number for number, name in enumerate(parents, 1)}
    lines = []
    for name, its_parents in parents.items():
        subject = str(name)
        lines += [f"commit refs/heads/at-{name}", f"mark :{marks[name]}"]
        lines += [f"committer Test <test@example.org> {marks[name]} +0000", f"data {len(subject)}", subject]
        lines += [f"from :{marks[parent]}" for parent in its_parents[:1]]
        lines += [f"merge :{marks[parent]}" for parent in its_parents[1:]]
    subprocess.run(
        ["git", "-C", folder, "fast-import", "--quiet"], input="\n".join(lines) + "\n", text=True, check=True
    )
    hashes = git(folder, "rev-parse", *(f"at-{name}" for name in parents)).split()
    return dict(zip(parents, hashes, strict=True))


def every_file(folder):
    """Those in .git too, with when each last changed."""
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }
