"""Fetches the tests that a library's wheel leaves out, from its sdist or from its tag."""

import hashlib
import io
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from packaging.version import InvalidVersion, Version

from leakbench.catalog.names import local_path
from leakbench.errors import LeakbenchError, MachineError
from leakbench.nightly.sweeps.suites import Suite
from leakbench.stacks import checkout
from leakbench.stacks.listing import files_of
from leakbench.stacks.sources import download
from leakbench.stacks.tags import tags_of

_FETCH_TIMEOUT_S = 600


def copy_tests(suite: Suite, release: str, folder: Path) -> None:
    """Copies the paths that the entry names into `folder`, with the layout that they have in the source."""
    entry = suite.entry
    if entry.tests_in == "sdist":
        _from_sdist(suite, release, folder)
    elif entry.tests_in == "tag":
        _from_tag(suite, release, folder)
    if absent := [path for path in entry.copy if not (folder / path).exists()]:
        raise LeakbenchError(
            f"Its {entry.tests_in} has no {', '.join(absent)}. Correct `copy` in the sweep list."
        )


def _from_sdist(suite: Suite, release: str, folder: Path) -> None:
    sdists = (file for file in files_of(suite.library) if file.package_type == "sdist" and not file.is_yanked)
    sdist = next((file for file in sdists if _is_release(file.version, release)), None)
    if sdist is None:
        raise LeakbenchError('It has no sdist. Set tests_in = "tag" in the sweep list.')
    content = local_path(sdist.url).read_bytes() if sdist.url.startswith("file:") else download(sdist.url)
    damaged = MachineError(f"{sdist.filename} arrived damaged. The next nightly run fetches it again.")
    if (wanted := sdist.digests.get("sha256")) and hashlib.sha256(content).hexdigest() != wanted.lower():
        raise damaged
    try:
        for name, data in _files_in(content, sdist.filename):
            inner = PurePosixPath(*PurePosixPath(name).parts[1:])
            if ".." not in inner.parts and any(map(inner.is_relative_to, suite.entry.copy)):
                (folder / inner).parent.mkdir(parents=True, exist_ok=True)
                (folder / inner).write_bytes(data)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError):
        raise damaged from None


def _files_in(archive: bytes, filename: str) -> Iterator[tuple[str, bytes]]:
    """Yields only regular files, so that no link can lead out of the folder."""
    if filename.endswith(".zip"):
        with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
            yield from (
                (member.filename, zipped.read(member)) for member in zipped.infolist() if not member.is_dir()
            )
        return
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            if member.isfile() and (file := tar.extractfile(member)):
                yield member.name, file.read()


def _from_tag(suite: Suite, release: str, folder: Path) -> None:
    repository = str(suite.entry.repository)
    tag = tags_of(repository).get(Version(release))
    if tag is None:
        raise LeakbenchError(
            f"Its repository has no tag {release} or v{release}. Check `repository` in the sweep list."
        )
    with TemporaryDirectory(prefix="lb-") as tree:
        checkout.git("init", tree)
        fetch = ("fetch", "--quiet", "--depth=1", "--", repository, f"refs/tags/{tag}")
        checkout.git("-C", tree, *fetch, timeout_s=_FETCH_TIMEOUT_S)
        checkout.git("-C", tree, "checkout", "--quiet", "--detach", "FETCH_HEAD")
        for path in suite.entry.copy:
            if Path(tree, path).exists() and not (folder / path).exists():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(Path(tree, path), folder / path)


def _is_release(version: str | None, release: str) -> bool:
    try:
        return Version(version or "") == Version(release)
    except InvalidVersion:
        return False
