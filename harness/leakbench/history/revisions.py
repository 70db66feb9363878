"""A point in a library's history: a release, a night, or a commit of its repository."""

import hashlib
import re
from datetime import date

from msgspec import Struct
from packaging.version import Version

from leakbench.catalog.names import PACKAGE
from leakbench.stacks.repository import Commit

_NIGHT = re.compile(rf"({PACKAGE.pattern})@(\d{{4}}-\d\d-\d\d)")
_RELEASE = re.compile(rf"({PACKAGE.pattern})-(\d[A-Za-z0-9.+!]*)")


class Revision(Struct, frozen=True):
    """`lmdb-1.7.1`, or `lmdb@2026-12-25` for the newest release as resolved that night.

    A commit is `lmdb@HASH`. Only its repository can tell more of it, so `parse` does not read that name.
    """

    library: str
    point: str | date | Commit
    place_in_history: int = 0  # for a commit

    @classmethod
    def installed(cls, library: str) -> "Revision":
        """Stands for whatever the user's own interpreter has. Nothing is stored under it."""
        return cls(library, "")

    @classmethod
    def parse(cls, name: str) -> "Revision | None":
        try:
            if night := _NIGHT.fullmatch(name):
                return cls(night[1], date.fromisoformat(night[2]))
            if release := _RELEASE.fullmatch(name):
                Version(release[2])
                return cls(release[1], release[2])
        except ValueError:
            pass
        return None

    @property
    def release(self) -> str | None:
        return self.point if isinstance(self.point, str) and self.point else None

    @property
    def night(self) -> date | None:
        return self.point if isinstance(self.point, date) else None

    @property
    def commit(self) -> Commit | None:
        return self.point if isinstance(self.point, Commit) else None

    @property
    def label(self) -> str:
        """What a user types for it."""
        return self.commit.short if self.commit else self.name

    @property
    def name(self) -> str:
        if self.commit:
            return f"{self.library}@{self.commit.hash}"
        if not self.point:
            return self.library
        return f"{self.library}{'@' if self.night else '-'}{self.point}"

    @property
    def hash(self) -> str:
        """Depends only on the name, so that stored results stay valid when an older release is added."""
        if self.commit:
            return self.commit.hash
        return hashlib.sha256(self.name.encode()).hexdigest()[:40]

    def __lt__(self, other: "Revision") -> bool:
        return self._place < other._place

    @property
    def _place(self) -> tuple[str, int, date, Version]:
        """A library's releases in version order, then its nights."""
        return self.library, self.place_in_history, self.night or date.min, Version(self.release or "0")
