"""The files of a commit and of its submodules, taken from this machine alone."""

import os
import shlex
import shutil
from pathlib import Path

from msgspec import Struct

from leakbench.errors import UsageError
from leakbench.stacks import checkout
from leakbench.stacks.repository import SHORT_HASH_LENGTH, Repository

_SUBMODULE_MODE = "160000"
_WITHOUT_HOOKS = ("-c", "core.hooksPath=/dev/null")


class Tree(Struct, frozen=True):
    repository: str  # the folder of a repository that has the commit
    commit: str
    place: str  # where its files go, below the top of the outermost tree


class MissingSubmodule(UsageError):
    pass


def trees_of(repository: Repository, commit: str, place: Path = Path()) -> list[Tree]:
    """The commit's own tree, and then those of its submodules."""
    trees = [Tree(str(repository.root), commit, str(place))]
    names = _submodule_names(repository, commit)
    if not names:
        return trees
    for path, pinned in _submodule_commits(repository, commit).items():
        if path not in names:  # a repository that was added by accident, which git cannot fetch either
            continue
        if _is_switched_off(repository, commit, names[path]):
            continue
        inner = _holder_of(repository, names[path], path, pinned)
        if inner is None:
            switch_off = ["git", "config", f"submodule.{names[path]}.update", "none"]
            raise MissingSubmodule(
                f"Commit {commit[:SHORT_HASH_LENGTH]} needs the submodule {place / path} at "
                f"{pinned[:SHORT_HASH_LENGTH]}, which {repository.root} lacks. Run `git submodule update "
                "--init --recursive` there. If that does not fetch it, do so with that commit checked out. "
                f"If the build does not need it, run `{shlex.join(switch_off)}`."
            )
        trees += trees_of(inner, pinned, place / path)
    return trees


def _submodule_commits(repository: Repository, commit: str) -> dict[str, str]:
    commits = {}
    for entry in repository.answer("ls-tree", "-r", "-d", "-z", commit).split("\0"):
        if entry.startswith(_SUBMODULE_MODE):
            about, _, path = entry.partition("\t")
            commits[path] = about.split()[-1]
    return commits


def _submodule_names(repository: Repository, commit: str) -> dict[str, str]:
    """By path."""
    settings = repository.answer(
        "config", "-z", "--blob", f"{commit}:.gitmodules", "--get-regexp", r"^submodule\..*\.path$"
    )
    names = {}
    for setting in filter(None, settings.split("\0")):
        key, _, path = setting.partition("\n")
        names[path] = key.removeprefix("submodule.").removesuffix(".path")
    return names


def _is_switched_off(repository: Repository, commit: str, name: str) -> bool:
    """`git submodule update` leaves such a submodule out too."""
    key = f"submodule.{name}.update"
    setting = repository.answer("config", "--get", key)
    return (setting or repository.answer("config", "--blob", f"{commit}:.gitmodules", "--get", key)) == "none"


def _holder_of(repository: Repository, name: str, path: str, pinned: str) -> Repository | None:
    """git keeps a submodule's commits under its name, even after the submodule has been moved or removed."""
    folders = [repository.root / path]
    for question in ("--git-dir", "--git-common-dir"):  # they differ in a linked worktree
        folders.append(repository.root / repository.answer("rev-parse", question) / "modules" / name)
    for folder in folders:
        is_repository = (folder / ".git").exists() or (folder / "objects").is_dir()
        if is_repository and Repository(folder).answer("cat-file", "-t", pinned) == "commit":
            return Repository(folder)
    return None


def check_out(trees: tuple[Tree, ...], top: Path) -> None:
    for tree in trees:
        copy = top / tree.place
        _borrow_history(Repository(Path(tree.repository)), copy)
        checkout.git(*_WITHOUT_HOOKS, "-C", copy, "checkout", "--quiet", "--detach", tree.commit)


def _borrow_history(original: Repository, copy: Path) -> None:
    """Makes a repository with the original's commits and tags, from which a build may take its version.

    A worktree would be listed in the original, and `git clone` fails for a submodule that has been removed.
    """
    kept_in = original.root / original.answer("rev-parse", "--git-common-dir")
    object_format = original.answer("rev-parse", "--show-object-format")
    checkout.git("init", "--quiet", f"--object-format={object_format}", "--", copy)
    (copy / ".git/objects/info/alternates").write_bytes(os.fsencode(kept_in / "objects"))
    if (kept_in / "shallow").exists():
        shutil.copy(kept_in / "shallow", copy / ".git")
    checkout.git("-C", copy, "remote", "add", "origin", original.root)  # Git LFS takes its files from there
    tags = original.answer("for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
    if tags:
        Repository(copy).answer(*_WITHOUT_HOOKS, "update-ref", "--stdin", stdin=f"{tags}\n")
