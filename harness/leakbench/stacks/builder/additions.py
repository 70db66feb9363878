"""Adds packages to an interpreter without changing it."""

import os
from pathlib import Path

from packaging.utils import canonicalize_name

from leakbench.files import write_json
from leakbench.stacks.builder import local, pypi
from leakbench.stacks.builder.commands import compile_bytecode, make_venv
from leakbench.stacks.cache import COMPLETE
from leakbench.stacks.interpreter import describe, installed_in
from leakbench.stacks.jobs import ReleaseBuild, ToolsBuild
from leakbench.wording import Progress


def build_tools(job: ToolsBuild, progress: Progress) -> None:
    folder, python = Path(job.folder), Path(job.python)
    present = installed_in(describe(python, os.environ | job.env).path).values()
    progress("installing packages from PyPI")
    with pypi.standing_in(folder, present):
        pypi.install(python, job.tools, ["--target", folder, "--only-binary", ":all:"], job.env, pins=present)
    compile_bytecode(python, folder)
    write_json(folder / COMPLETE, {"python": job.python})  # the tools are removed with this interpreter


def build_release(job: ReleaseBuild, progress: Progress) -> None:
    folder, python = Path(job.folder), Path(job.folder, "bin", "python")
    theirs = describe(Path(job.python), os.environ).path
    site = make_venv(Path(job.python), folder)
    present = installed_in(theirs)
    present.pop(canonicalize_name(job.library.package), None)
    progress("installing packages from PyPI")
    wanted = f"{job.library.package}=={job.library.version}"
    if job.snapshot:
        wanted = str(local.install_wheel(job.snapshot, python, [], {}))
    with pypi.standing_in(site, present.values()):
        pypi.install(python, [wanted], [] if job.library.dependencies else ["--no-deps"], {})
    compile_bytecode(python, site)
    inherit_packages(site, theirs)
    write_json(folder / COMPLETE, {})


def inherit_packages(site: Path, search_path: list[str]) -> None:
    """Puts another interpreter's packages behind those in `site`."""
    # addsitedir also follows the user's .pth files, on which editable installs rely.
    lines = [f"import site; site.addsitedir({entry!a})\n" for entry in search_path]
    (site / "leakbench.pth").write_text("".join(lines))
