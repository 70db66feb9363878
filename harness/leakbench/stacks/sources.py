"""Finds out what a folder, a file or a URL holds now, without building it."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, unquote, urlsplit

from msgspec import Struct

from leakbench.catalog.names import ARCHIVES, Source, local_path
from leakbench.errors import MachineError, UsageError
from leakbench.masking import learn
from leakbench.stacks import checkout
from leakbench.stacks.cache import key_of
from leakbench.stacks.model import Origin

if TYPE_CHECKING:
    from requests import Response

_TIMEOUT_S = 60


class Snapshot(Struct, frozen=True):
    source: Source
    origin: Origin
    stamp: str  # it changes when the code does
    place: str  # a folder, a file, a repository or an archive's URL
    subdirectory: str = ""
    ref: str | None = None  # what to fetch, where the place is a repository to clone


@cache
def snapshot_of(source: Source) -> Snapshot:
    """It is cached, because one command may ask for the same stack many times."""
    learn(source.url)  # a server may repeat a credential in its refusal
    url, _, fragment = source.url.partition("#")
    inner = parse_qs(fragment).get("subdirectory", [""])[0]
    if url.startswith("git+"):
        return _of_repository(source, url.removeprefix("git+"), inner)
    if not url.startswith("file:"):
        stamp = fragment if "sha256=" in fragment else _validators(url)
        return Snapshot(source, Origin(url=public_url(source.url)), key_of(stamp), url, inner)
    path = local_path(url).resolve()
    if path.is_file() and path.name.endswith(ARCHIVES):
        status = path.stat()
        stamp = key_of(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return Snapshot(source, Origin(), stamp, str(path), inner)
    project = path / inner
    if not project.exists():
        raise UsageError(f"There is no folder or file {project}. Check the path.")
    if not any((project / name).is_file() for name in checkout.PROJECT_FILES):
        raise UsageError(
            f"{project} is not a project. Give a folder with a pyproject.toml or a setup.py, "
            "a wheel or an sdist."
        )
    root = checkout.root_of(project.resolve())
    origin = Origin(None, *checkout.commit_of(root))
    stamp = key_of(origin, checkout.fingerprint(root))
    return Snapshot(source, origin, stamp, str(root), str(project.resolve().relative_to(root)))


def public_url(url: str, commit: str | None = None) -> str | None:
    """What others can install from: never a path on this machine, a password or a signed query."""
    parts = urlsplit(url)
    if parts.scheme.endswith("file"):
        return None
    host = parts.netloc if parts.netloc.startswith("git@") else parts.netloc.rpartition("@")[2]
    path = f"{parts.path.rsplit('@', 1)[0]}@{commit}" if commit else parts.path
    return parts._replace(netloc=host, path=path, query="").geturl()


def _of_repository(source: Source, url: str, inner: str) -> Snapshot:
    parts = urlsplit(url)
    path, ref = parts.path.rsplit("@", 1) if "@" in parts.path else (parts.path, "HEAD")
    place, ref = url.removesuffix(f"@{ref}"), unquote(ref)
    if parts.scheme == "file" and not Path(unquote(path)).is_dir():
        raise UsageError(f"There is no repository {unquote(path)}. Check the path.")
    commit = ref
    if not re.fullmatch(r"[0-9a-f]{40}", ref):
        listed = checkout.git("ls-remote", "--", place, ref, f"{ref}^{{}}", timeout_s=_TIMEOUT_S)
        commits = {name: commit for commit, name in map(str.split, listed.splitlines())}
        names = (f"{kind}{ref}{end}" for kind in ("", "refs/heads/", "refs/tags/") for end in ("^{}", ""))
        commit = next((commits[name] for name in names if name in commits), ref)
        if not re.fullmatch(r"[0-9a-f]{7,}", commit):
            raise UsageError(f"{public_url(place) or place} has no branch or tag {ref}. Check the name.")
    origin = Origin(public_url(source.url, commit), commit, False)
    return Snapshot(source, origin, key_of(commit), place, inner, ref)


def download(url: str) -> bytes:
    with _fetching(url) as response:
        return response.content


def _validators(url: str) -> str:
    """Returns a stamp from the HTTP headers. If they do not identify the file's version, it is always new."""
    with _fetching(url) as response:
        said = [response.headers.get(name) for name in ("ETag", "Last-Modified", "Content-Length")]
    return str(said if any(said[:2]) else time.time())


@contextmanager
def _fetching(url: str) -> Iterator["Response"]:
    from leakbench.stacks.listing import fetch

    try:
        with fetch(url) as response:
            yield response
    except OSError as error:
        status = getattr(getattr(error, "response", None), "status_code", type(error).__name__)
        raise (UsageError if status == 404 else MachineError)(
            f"Cannot fetch {public_url(url)} ({status}). Check the address and the network."
        ) from None
