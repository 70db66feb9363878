"""A folder of source code: which files count, whether they have changed, and a copy to build in."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from leakbench.errors import MachineError

PROJECT_FILES = ("pyproject.toml", "setup.py")
_RESULT_FILE = b'{"format":1,"results":'  # `--json out.json` is no edit of the code
# A git hook sets these, and they would point every command at its own repository.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def run_git(
    *arguments: str | Path, timeout_s: float | None = None, stdin: str | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Never asks for a password, and never writes to a repository that it only reads."""
    env = {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK}
    try:
        return subprocess.run(
            ["git", *arguments],
            env=env | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"},
            input=os.fsencode(stdin or ""),
            capture_output=True,
            timeout=timeout_s,
        )
    except FileNotFoundError:
        raise MachineError("git is not installed. Install it.") from None
    except subprocess.TimeoutExpired:
        raise MachineError("git got no answer. Check the network.") from None


def git(*arguments: str | Path, timeout_s: float | None = None) -> str:
    done = run_git(*arguments, timeout_s=timeout_s)
    if done.returncode:
        said = os.fsdecode(done.stderr).strip().partition("\n")[0]
        raise MachineError(f"git failed ({said}). Check the address, your access to it and the network.")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _ask(folder: Path, *arguments: str) -> str:
    """Empty where there is no repository, no commit or no git."""
    try:
        return git("-C", folder, *arguments)
    except MachineError:
        return ""


def root_of(project: Path) -> Path:
    """The repository that tracks the project, since a build may reach outside its own folder."""
    tracked = _ask(project, "ls-files", *PROJECT_FILES)
    return Path(_ask(project, "rev-parse", "--show-toplevel")) if tracked else project


def commit_of(root: Path) -> tuple[str | None, bool | None]:
    """Returns the commit, and whether the files differ from it. An untracked file counts as a difference."""
    commit = (root / ".git").exists() and _ask(root, "rev-parse", "--verify", "HEAD")
    if not commit:
        return None, None
    return commit, bool(_ask(root, "status", "--porcelain", "--untracked-files=no") or any(_untracked(root)))


def fingerprint(root: Path) -> list[object]:
    """Returns values that change whenever the code does. Tags count, because a version may come from them."""
    marks: list[object] = [(root / ".git").exists() and _ask(root, "describe", "--tags", "--long")]
    for file in sorted(_files(root)):
        linked = _walk(file) if file.is_dir() else ()
        for path in filter(os.path.exists, [file, *sorted(linked)]):
            status = path.stat()
            marks.append((os.fsencode(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return marks


def copy(root: Path, to: Path) -> None:
    """Copies the code with a git repository of its own, in which setuptools-scm can find the version."""
    if commit_of(root)[0]:
        git("clone", "--shared", "--no-checkout", "--", root, to)
        shutil.copy(root / _ask(root, "rev-parse", "--git-path", "index"), to / ".git" / "index")
    for file in _files(root):
        new = to / file.relative_to(root)
        new.parent.mkdir(parents=True, exist_ok=True)
        if file.is_symlink() and not Path(os.path.realpath(file)).is_relative_to(root):
            new.symlink_to(os.path.realpath(file))
        else:
            shutil.copy2(file, new, follow_symlinks=False)


def _files(root: Path) -> Iterator[Path]:
    if not ((root / ".git").exists() and _ask(root, "rev-parse", "--git-dir")):
        yield from _walk(root)
        return
    for path in {*_listed(root, "--cached"), *_untracked(root)}:
        if path.is_symlink() or path.is_file():
            yield path
        elif (path / ".git").exists():  # a submodule
            yield from _files(path)


def _listed(root: Path, *options: str) -> list[Path]:
    return [root / name for name in _ask(root, "ls-files", "-z", *options).split("\0") if name]


def _untracked(root: Path) -> Iterator[Path]:
    for path in _listed(root, "--others", "--exclude-standard"):
        if not any(_is_litter(root / part) for part in [path, *path.relative_to(root).parents[:-1]]):
            yield path


def _walk(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not _is_litter(Path(folder, name))]
        for path in (Path(folder, name) for name in folders + files):
            if (path.is_symlink() or path.is_file()) and not _is_litter(path):
                yield path


def _is_litter(path: Path) -> bool:
    """Whether a tool left this behind.

    From a stale build/, setuptools would put deleted modules in a wheel.
    """
    if path.name in ("build", "dist"):
        return any(path.with_name(name).exists() for name in PROJECT_FILES)
    if path.suffix == ".json" and path.is_file():
        with path.open("rb") as file:
            return file.read(len(_RESULT_FILE)) == _RESULT_FILE
    return (
        path.name in (".git", "__pycache__", "leakbench-store-1")
        or path.suffix == ".egg-info"
        or any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"))
    )
