"""Makes wheels of code that is on no index. It is built in a copy, so the user's folder stays as it is."""

import hashlib
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from msgspec import structs
from packaging.utils import canonicalize_name, parse_wheel_filename

from leakbench.catalog.names import Source, local_path, without_login
from leakbench.errors import MachineError
from leakbench.files import write_json
from leakbench.stacks import checkout
from leakbench.stacks.builder import pypi
from leakbench.stacks.builder.commands import CommandError
from leakbench.stacks.builder.fallbacks import check_extensions
from leakbench.stacks.builder.toolchain import check_tools
from leakbench.stacks.interpreter import ORIGIN_FILE
from leakbench.stacks.model import StackError
from leakbench.stacks.sources import Snapshot, download


def install_wheel(snapshot: Snapshot, python: Path, options: Sequence[str], env: Mapping[str, str]) -> Source:
    """Builds and installs the code without its dependencies. Returns a requirement for that wheel."""
    work = Path(tempfile.mkdtemp())
    wheel = _fetched(snapshot, work)
    if wheel.suffix != ".whl":
        wheel = build_wheel(wheel, work, python, options, env)
    name, asked = parse_wheel_filename(wheel.name)[0], snapshot.source.name
    if asked and canonicalize_name(asked) != name:
        raise StackError(f"that code is the package {name}, not {asked}. Correct the name.")
    source = structs.replace(snapshot.source, name=name, url=wheel.as_uri())
    # uv's cache is bypassed, because it would keep a copy of every edit.
    pypi.uv(["pip", "install", "--no-cache", "--no-deps", "--", str(source)], python, env)
    for record in python.parents[1].glob("lib/*/site-packages/*.dist-info"):
        if canonicalize_name(record.name.partition("-")[0]) == name:
            write_json(record / ORIGIN_FILE, snapshot.origin)
    return source


def build_wheel(
    project: Path, out: Path, python: Path, options: Sequence[str], env: Mapping[str, str]
) -> Path:
    arguments: list[str | Path] = ["build", "--wheel", "--no-sources", "--out-dir", out, *options, project]
    try:
        output = pypi.uv(arguments, python, env, own=True)
    except CommandError as error:
        check_tools(str(error), is_in_stack=bool(env))
        raise CommandError(f"Failed to build `your code`\n{error}") from None
    wheel = next(out.glob("*.whl"))
    try:
        check_extensions(wheel, project, output)
    except StackError:
        check_tools(output, is_in_stack=bool(env))
        raise
    return wheel


def _login_options(url: str) -> list[str]:
    """Options with which git uses the URL's credentials, and keeps them out of the clone's settings."""
    if without_login(url) == url:
        return []
    parts = urlsplit(url)
    server = f"{parts.scheme}://{parts.netloc}/".replace("=", "%3D")  # git splits the option at the first "="
    return ["-c", f"url.{server}.insteadOf={without_login(server)}"]


def _fetched(snapshot: Snapshot, work: Path) -> Path:
    """Copies or downloads the code into `work`, and returns a wheel or a project's folder."""
    place, tree = snapshot.place, work / "source"
    if snapshot.ref:
        login = _login_options(place)
        checkout.git(*login, "clone", "--no-checkout", "--", without_login(place), tree)
        if snapshot.ref != snapshot.origin.commit:  # a clone lacks the likes of refs/pull/1/head
            checkout.git(*login, "-C", tree, "fetch", "--", "origin", snapshot.ref)
        try:
            checkout.git("-C", tree, "checkout", "--detach", str(snapshot.origin.commit))
        except MachineError:
            raise StackError(f"the repository has no commit {snapshot.origin.commit}. Check it.") from None
        checkout.git(*login, "-C", tree, "submodule", "update", "--init", "--recursive")
    elif Path(place).is_dir():
        checkout.copy(Path(place), tree)
    else:
        file = work / local_path(snapshot.source.url).name
        file.write_bytes(download(place) if "://" in place else Path(place).read_bytes())
        for kind, digests in parse_qs(urlsplit(snapshot.source.url).fragment).items():
            if kind in hashlib.algorithms_guaranteed and digests != [
                hashlib.new(kind, file.read_bytes()).hexdigest()
            ]:
                raise StackError(
                    f"{file.name} does not have the {kind} checksum that its URL gives. Check the file and "
                    "the URL."
                )
        if file.suffix == ".whl":
            return file
        shutil.unpack_archive(file, tree)
        if len(top := list(tree.iterdir())) == 1 and top[0].is_dir():
            tree = top[0]
    if not any((tree / snapshot.subdirectory / name).exists() for name in checkout.PROJECT_FILES):
        raise StackError(
            "the code has no pyproject.toml or setup.py at its top level. Name the folder that has one, by "
            "adding #subdirectory=FOLDER to the URL."
        )
    return tree / snapshot.subdirectory
