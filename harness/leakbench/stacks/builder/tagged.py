"""Copies a library's Python package from a tag or a commit of its repository.

Nothing is built: NVIDIA's apex, for one, cannot run its setup.py without nvcc, even to compile nothing.
"""

import shutil
import tempfile
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from leakbench.catalog import Library
from leakbench.errors import LeakbenchError
from leakbench.files import write_json
from leakbench.stacks import checkout
from leakbench.stacks.interpreter import ORIGIN_FILE
from leakbench.stacks.model import Origin, StackError
from leakbench.stacks.sources import public_url
from leakbench.stacks.tags import release_of, tags_of


def copy_package(library: Library, site: Path) -> None:
    repository, tree = str(library.repository), Path(tempfile.mkdtemp())
    checkout.git("init", tree)
    if library.commit:
        release, source = str(library.version), f"the commit {library.commit}"
        _check_out_commit(repository, library.commit, tree)
    else:
        tag = _tag(repository, library.version)
        release, source = release_of(tag), f"the tag {tag}"
        checkout.git("-C", tree, "fetch", "--quiet", "--depth=1", "--", repository, f"refs/tags/{tag}")
        checkout.git("-C", tree, "checkout", "--quiet", "--detach", "FETCH_HEAD")
    commit = checkout.git("-C", tree, "rev-parse", "HEAD")
    module = library.package.replace("-", "_")
    folder = next((folder for folder in (tree / module, tree / "src" / module) if folder.is_dir()), None)
    if folder is None:
        raise StackError(f"{source} has no folder {module} or src/{module}. Set install.package.")
    shutil.copytree(folder, site / module, symlinks=True, dirs_exist_ok=True)
    # The record makes it a package like any other to the stack's list, and to importlib.metadata.
    record = site / f"{canonicalize_name(module).replace('-', '_')}-{Version(release)}.dist-info"
    record.mkdir(exist_ok=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {library.package}\nVersion: {release}\n")
    (record / "top_level.txt").write_text(f"{module}\n")
    write_json(record / ORIGIN_FILE, Origin(public_url(f"git+{repository}@{commit}"), commit, False))


def _check_out_commit(repository: str, commit: str, tree: Path) -> None:
    try:
        checkout.git("-C", tree, "fetch", "--quiet", "--depth=1", "--", repository, commit)
    except LeakbenchError:
        # Some servers give out only branches and tags. This also tells a wrong hash from an outage.
        everything = ("+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
        checkout.git("-C", tree, "fetch", "--quiet", "--", repository, *everything)
    try:
        checkout.git("-C", tree, "checkout", "--quiet", "--detach", commit)
    except LeakbenchError:
        raise StackError(f"its repository has no commit {commit}. Check the hash.") from None


def _tag(repository: str, release: str | None) -> str:
    tags = tags_of(repository)
    final = (version for version in tags if not version.is_prerelease)
    wanted = Version(release) if release else max(final, default=None)
    if wanted is None or wanted not in tags:
        raise StackError(f"its repository has no tag for {release or 'any release'}. Check the version.")
    return tags[wanted]
