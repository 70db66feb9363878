"""A git repository on this machine whose commits are measured. It is only ever read."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from leakbench.errors import UsageError
from leakbench.stacks import checkout
from leakbench.wording import printable

SHORT_HASH_LENGTH = 8  # as asv shows it
_LOG = ("log", "--no-show-signature", "--encoding=UTF-8", "-z", "--format=%H%n%P%n%at%n%s")
# As in 1.6.2, v1.6.2, py-lmdb_1.6.2 and rel_2_0_7.
_VERSION_TAG = re.compile(r"(?:.*?[-_/])??v?(\d+(?:[._]\d+)+[a-z0-9.]*)", re.IGNORECASE)


class Commit(Struct, frozen=True):
    hash: str
    parents: tuple[str, ...]
    authored_s: int  # since 1970
    subject: str

    @property
    def short(self) -> str:
        return self.hash[:SHORT_HASH_LENGTH]


class Repository(Struct, frozen=True):
    root: Path
    subdirectory: str = ""  # of the project, where that is not at the top

    @classmethod
    def open(cls, path: Path) -> "Repository":
        """`path` is a checkout, a folder in one, or a bare repository. It must have its whole history."""
        if not path.expanduser().is_dir():
            raise UsageError(f"There is no folder {path}. Clone the repository, and give the clone's path.")
        folder = path.expanduser().resolve()
        asked = checkout.run_git("-C", folder, "rev-parse", "--is-bare-repository")
        if asked.returncode:
            said = os.fsdecode(asked.stderr).strip().partition("\n")[0]
            raise UsageError(f"git cannot read {path} ({said}). Give the path of a git checkout.")
        if asked.stdout.strip() == b"true":
            repository = cls(folder)
        else:
            top = checkout.run_git("-C", folder, "rev-parse", "--show-toplevel").stdout
            root = Path(os.fsdecode(top).removesuffix("\n") or folder)
            repository = cls(root, "/".join(folder.relative_to(root).parts))
        repository._check_whole()
        return repository

    def _check_whole(self) -> None:
        if self.answer("rev-parse", "--is-shallow-repository") == "true":
            raise UsageError(
                f"{self.root} is a shallow clone, so commits are missing from it. Run `git fetch "
                "--unshallow` there. In a GitHub workflow, give actions/checkout `fetch-depth: 0`."
            )
        if self.answer("config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$"):
            raise UsageError(
                f"{self.root} is a partial clone, so the files of its earlier commits are missing. Clone it "
                "again without --filter."
            )

    @property
    def has_files(self) -> bool:
        """False for a bare repository."""
        return (self.root / ".git").exists()

    def answer(self, *arguments: str, stdin: str | None = None) -> str:
        """What git prints, or nothing if it fails."""
        if not self.has_files:  # git refuses a submodule whose working folder is gone, unless it gets another
            arguments = ("--work-tree=.", *arguments)
        done = checkout.run_git("-C", self.root, *arguments, stdin=stdin)
        if done.returncode:
            return ""
        return os.fsdecode(done.stdout).removesuffix("\n")

    def commit(self, name: str) -> Commit:
        """`name` is any revision that git knows, or a version that one tag stands for."""
        full_hash = self.hash_of(name)
        if full_hash is None:
            raise UsageError(
                f"{self.root} has no revision {name!r}. Give a commit, a branch or a tag. If it is only on "
                "the server, run `git fetch --tags` there first."
            )
        return self.log("--max-count=1", full_hash)[0]

    def hash_of(self, name: str) -> str | None:
        if not name or name.startswith(("-", "^")):  # git would read an option, or an exclusion
            return None
        if full_hash := self.answer("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}"):
            return full_hash
        try:
            wanted = Version(name)
        except InvalidVersion:
            return None
        tags = {tag: full_hash for tag, full_hash in self.tags().items() if version_of_tag(tag) == wanted}
        if len(set(tags.values())) > 1:
            raise UsageError(f"Several tags stand for {name}: {', '.join(tags)}. Name one of them.")
        return next(iter(tags.values()), None)

    def log(self, *arguments: str, also: Iterable[str] = ()) -> list[Commit]:
        """`also` holds further hashes to start from. Those that the repository lacks are ignored."""
        more = "".join(f"{full_hash}\n" for full_hash in also)
        output = self.answer(*_LOG, "--ignore-missing", "--stdin", *arguments, "--", stdin=more)
        commits = []
        for record in filter(None, output.split("\0")):
            full_hash, parents, authored_s, subject = record.split("\n", 3)
            commits.append(
                Commit(full_hash, tuple(parents.split()), int(authored_s or 0), printable(subject))
            )
        return commits

    def all_commits(self, also: Iterable[str] = ()) -> list[Commit]:
        """By date, with parents before their children."""
        return self.log("--date-order", "--reverse", "--all", also=also)

    def parent_of(self, commit: Commit) -> str:
        if not commit.parents:
            raise UsageError(f"No commit comes before {commit.short}. Name both commits.")
        return commit.parents[0]

    def main_line(self, range_text: str) -> list[str]:
        """The hashes in a range, along first parents and newest first, as asv lists them."""
        try:
            words = [self._with_hashes(word) for word in shlex.split(range_text)]
        except ValueError as error:
            raise UsageError(f"{range_text!r} is not a range ({error}). Write it like v1.0..main.") from None
        listed = checkout.run_git("-C", self.root, "rev-list", "--first-parent", *words, "--")
        if listed.returncode:
            said = os.fsdecode(listed.stderr).strip().partition("\n")[0]
            raise UsageError(
                f"{range_text!r} is not a range in {self.root} ({said}). Write it like v1.0..main. If a "
                "revision is only on the server, run `git fetch --tags` there first."
            )
        return listed.stdout.decode().split()

    def _with_hashes(self, word: str) -> str:
        """Lets the ends of A..B be versions too."""
        start, dots, end = word.partition("..")
        if not dots or word.startswith("-") or end.startswith("."):
            return word
        return f"{self.commit(start or 'HEAD').hash}..{self.commit(end or 'HEAD').hash}"

    def tags(self) -> dict[str, str]:
        """The hash of the commit that each tag names."""
        tags = {}
        for line in self.answer("show-ref", "--tags", "--dereference").split("\n"):
            if line:
                full_hash, _, reference = line.partition(" ")
                tags[reference.removeprefix("refs/tags/").removesuffix("^{}")] = full_hash
        return tags

    def last_release(self, commit: Commit) -> Version | None:
        """The highest version among the tags of this commit and its ancestors."""
        tags = self.answer(
            "for-each-ref", "--format=%(refname:strip=2)", "--merged", commit.hash, "refs/tags"
        )
        return max(filter(None, map(version_of_tag, tags.split("\n"))), default=None)

    def merge_base(self, first: str, second: str) -> str | None:
        return self.answer("merge-base", first, second) or None

    def changed_files(self, commit: Commit) -> list[str]:
        """For a merge, what it brought to its first parent."""
        compared = [*commit.parents[:1], commit.hash]
        names = self.answer("diff-tree", "-r", "-z", "--root", "--no-commit-id", "--name-only", *compared)
        # A file's name may hold a line break.
        return [printable(name).replace("\n", " ") for name in names.split("\0") if name]

    def project_files(self, full_hash: str) -> list[str]:
        names = self.answer("ls-tree", "-r", "-z", "--name-only", f"{full_hash}:{self.subdirectory}")
        return [name for name in names.split("\0") if name]

    def project_file(self, full_hash: str, name: str) -> str:
        """The file's text at that commit, which is empty if there is no such file."""
        return self.answer("cat-file", "blob", f"{full_hash}:{Path(self.subdirectory, name)}")

    def note_on_uncommitted(self) -> str | None:
        if self.has_files and self.answer("status", "--porcelain"):
            return f"The uncommitted changes in {self.root} are left out. Commit them to have them measured."
        return None


def version_of_tag(tag: str) -> Version | None:
    match = _VERSION_TAG.fullmatch(tag)
    if match is None:
        return None
    try:
        return Version(match[1].replace("_", "."))
    except InvalidVersion:
        return None
