"""The wheel of a commit, which is built once for each Python, and what that wheel requires."""

import zipfile
from collections.abc import Collection
from datetime import date
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from leakbench.stacks.cache import COMPLETE, key_of, store
from leakbench.stacks.ensure import using_cache
from leakbench.stacks.jobs import WheelBuild, run_build
from leakbench.stacks.model import Stack, StackError
from leakbench.stacks.repository import SHORT_HASH_LENGTH, Repository
from leakbench.stacks.trees import trees_of
from leakbench.wording import Progress

# Not kept on disk, because the user may install what a build lacked, and then try again.
_failures: dict[Path, StackError] = {}


def ensure_wheel(
    repository: Repository, commit: str, stack: Stack, frozen: date | None, progress: Progress
) -> Path:
    # A compiled wheel keeps the RPATH of its conda prefix, and crashes in another.
    prefix = stack.env.get("CONDA_PREFIX") or stack.python.resolve()
    trees = tuple(trees_of(repository, commit))
    contents = [(tree.commit, tree.place) for tree in trees]
    key = key_of(contents, repository.subdirectory, prefix, stack.python_version, frozen)
    short_hash = commit[:SHORT_HASH_LENGTH]
    folder = store() / "wheels" / f"commit-{short_hash}-{key}"
    if folder in _failures:
        raise _failures[folder]
    if not (folder / COMPLETE).exists():
        job = WheelBuild(
            folder=str(folder),
            python=str(stack.python),
            env=stack.env if stack.built else {},
            frozen=frozen,
            trees=trees,
            subdirectory=repository.subdirectory,
        )
        try:
            with using_cache():
                run_build(job, f"commit {short_hash}", progress)
        except StackError as error:
            _failures[folder] = error
            raise
    return next(folder.glob("*.whl"))


def requirements_of(wheel: Path, python_version: str, extras: Collection[str]) -> list[Requirement]:
    """Those that apply to this Python and these extras, without their markers."""
    with zipfile.ZipFile(wheel) as archive:
        records = [name for name in archive.namelist() if name.partition("/")[0].endswith(".dist-info")]
        metadata = b"".join(archive.read(name) for name in records if name.endswith("/METADATA"))
    python = {"python_full_version": python_version, "python_version": python_version.rpartition(".")[0]}
    requirements = []
    for text in BytesHeaderParser().parsebytes(metadata).get_all("requires-dist", ()):
        try:
            requirement = Requirement(str(text))
        except InvalidRequirement:
            raise StackError(f"{wheel.name} requires {text!r}, which is not valid. Correct it.") from None
        marker = requirement.marker
        if marker is None or any(marker.evaluate(python | {"extra": extra}) for extra in ["", *extras]):
            requirement.marker = None
            requirements.append(requirement)
    return requirements
