"""Notices a build that succeeded without its extension, as one does in which the extension is optional."""

import re
import textwrap
import zipfile
from pathlib import Path

from leakbench.stacks.model import StackError

# What setuptools and setuptools-rust print, whether or not the project then swallows the failure.
_ATTEMPTED = re.compile(r"building '([\w./]+)' extension|optional Rust extension ([\w.]+) failed")
_SOURCE_ERROR = re.compile(r"(?m)^(\S+?):\d+:(?:\d+:)? (?:fatal )?error: .*")
# The most telling first.
_MESSAGES = (
    _SOURCE_ERROR,
    re.compile(r"(?m)^\S+\.(?:pyx|pxd):\d+:\d+: .*"),
    re.compile(r"(?m)\b(?:ld|ld\.\w+): (?!warning).*|^error\[E\d+\]: .*"),
    re.compile(r"(?m)^\S*(?:cc|cc1\w*|\+\+|clang): (?:fatal )?error: .*"),
)
_LAST_RESORT = re.compile(r"(?im)^.*\b(?:failed|could not be compiled|can't find Rust compiler)\b.*")
_LONGEST_MESSAGE = 300


def check_extensions(wheel: Path, project: Path, output: str) -> None:
    """`output` is that of the build which made `wheel` from the folder `project`."""
    with zipfile.ZipFile(wheel) as archive:
        binaries = {Path(file).name.partition(".")[0] for file in archive.namelist() if file.endswith(".so")}
    attempted = [in_c or in_rust for in_c, in_rust in _ATTEMPTED.findall(output)]
    missing = [name for name in dict.fromkeys(attempted) if re.split(r"[./]", name)[-1] not in binaries]
    message = compiler_message(output) or _first_match(_LAST_RESORT, output)
    if missing and (message or not binaries):
        what = f"the extension {', '.join(missing)}"
    elif not binaries and any(_is_source_of(project, file) for file in _SOURCE_ERROR.findall(output)):
        what = "an extension"  # the project runs the compiler itself
    else:
        return
    said = f" The compiler said: {message.rstrip('.')}." if message else ""
    raise StackError(
        f"{what} of the local code failed to compile, and the build went on without it.{said} "
        "Correct that, or the Python fallback would be measured in its place."
    )


def compiler_message(output: str) -> str | None:
    return next(filter(None, (_first_match(pattern, output) for pattern in _MESSAGES)), None)


def _first_match(pattern: re.Pattern[str], output: str) -> str | None:
    match = pattern.search(output)
    return textwrap.shorten(match[0], _LONGEST_MESSAGE, placeholder=" [...]") if match else None


def _is_source_of(project: Path, file: str) -> bool:
    """A build also compiles trial programs that are meant to fail, but it writes those elsewhere."""
    path = (project / file).resolve()
    return path.is_file() and path.is_relative_to(project.resolve())
