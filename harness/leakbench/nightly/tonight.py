"""Measures tracks on the newest releases, and on the pinned releases that have no result yet."""

import re
from collections.abc import Callable
from datetime import date

from msgspec import structs
from packaging.version import Version

from leakbench.asv.history import History
from leakbench.asv.revisions import Revision
from leakbench.asv.tracks import Track
from leakbench.catalog import Library, StackSpec, Target
from leakbench.errors import LeakbenchError
from leakbench.progress import Progress, titled
from leakbench.results import Result
from leakbench.runner import Settings, available_devices, run_target
from leakbench.stacks import ensure_stack, releases_of
from leakbench.stacks.freshness import today

# As conda's solver and uv both put it.
_NEEDS_PYTHON = re.compile(r"\bpython ?>= ?(3\.\d+)", re.IGNORECASE)


class Night:
    """One night's measuring. Each result is stored as soon as it is known."""

    def __init__(
        self,
        history: History,
        day: date,
        settings: Settings,
        progress: Progress,
        show: Callable[[Revision, Result], None],
    ) -> None:
        self.history = history
        self.day = day
        self.settings = settings
        self.progress = progress
        self.results: list[Result] = []  # measured by this run
        self.problems: list[str] = []  # what could not be done, and has no result to say so
        self._show = show
        self._devices = available_devices()
        # A day gone by is resolved as it stood then; today is resolved afresh.
        self._frozen = day if day < today() else None
        self._newest: dict[Library, str | None] = {}

    def revision(self, track: Track) -> Revision:
        return Revision(track.library, self.day)

    def can_measure(self, track: Track) -> bool:
        return track.device in self._devices

    def measurements(self, track: Track) -> list[Result]:
        return self.history.read(self.revision(track), track.name)

    def fill_in(self, track: Track) -> None:
        for revision in track.pinned:
            target, stored = track.target(revision.release), self.history.latest(revision, track.name)
            if stored is None or not stored.decided or stored.step != target.step:
                result = self._run(track, target)
                self._store(track, revision, result)
                if result.machine_error and stored and stored.decided:  # which the history still shows
                    self.problems.append(f"{track.name} on {revision.name}: {result.reason}")

    def measure(self, track: Track, release: str | None = None) -> bool:
        """On the newest release unless told. False if the index could not say which that is."""
        release = release or self._newest_release(track)
        if release is None:
            return False
        target = track.target(release)
        stack = structs.replace(_stack(target), frozen=self._frozen)
        result = self._run(track, structs.replace(target, stack=stack))
        # A release that drops the case's Python is still worth measuring, on the Python that it asks for.
        wanted = result.environment is None and _NEEDS_PYTHON.search(result.reason or "")
        if wanted and Version(wanted[1]) > Version(stack.python):
            result = self._run(track, structs.replace(target, stack=structs.replace(stack, python=wanted[1])))
        self._store(track, self.revision(track), result)
        return True

    def _run(self, track: Track, target: Target) -> Result:
        return run_target(target, self.settings, titled(self.progress, track.name))

    def _store(self, track: Track, revision: Revision, result: Result) -> None:
        self.history.add(revision, track.name, result)
        self.results.append(result)
        self._show(revision, result)

    def _newest_release(self, track: Track) -> str | None:
        stack = _stack(track.target())
        assert stack.library
        library = structs.replace(stack.library, version=None)
        if library not in self._newest:
            try:
                self._newest[library] = self._resolve(stack, library)
            except LeakbenchError as error:
                # Not a finding: a dead network would otherwise report every case as broken.
                self.problems.append(f"Could not find the newest release of {track.library}. {error}")
                self._newest[library] = None
        return self._newest[library]

    def _resolve(self, stack: StackSpec, library: Library) -> str | None:
        if self._frozen:
            then = structs.replace(stack, frozen=self._frozen, library=library)
            return ensure_stack(then, self.progress).version_of(library.package)
        offered = [release.version for release in releases_of(library) if not release.yanked]
        if not offered:
            raise LeakbenchError("Every release has been yanked.")
        return ([version for version in offered if not Version(version).is_prerelease] or offered)[-1]


def _stack(target: Target) -> StackSpec:
    assert target.stack, "a case always has a stack"
    return target.stack
