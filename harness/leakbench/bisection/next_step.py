"""The command that goes on from two neighbouring releases to the commits between them."""

import shlex
from collections.abc import Sequence

from leakbench.bisection.run import LOCAL, Ends
from leakbench.bisection.subject import Subject
from leakbench.catalog.names import Source, local_path
from leakbench.model.terms import Device, default_timeout_s
from leakbench.results import Boundary


def commit_command(
    target: str, subject: Subject, release: str | None, requirements: Sequence[str] | None, python: str | None
) -> list[str]:
    """The words that measure as this search did. The arguments are as the user typed them."""
    settings = subject.settings
    words = ["leakbench", "bisect", target]
    for requirement in requirements or ():
        words += ["--with", requirement]
    if settings.quick:
        words.append("--quick")
    values = {
        "--python": python,
        "--release": release,
        "--steps": settings.steps,
        "--budget": settings.budget_s,
        "--max-memory": settings.max_memory_bytes,
        "--cwd": settings.cwd,
    }
    if settings.timeout_s != default_timeout_s(settings.budget_s):
        values["--timeout"] = settings.timeout_s
    if subject.target.device is not Device.CPU:
        values["--device"] = subject.target.device
    for option, value in values.items():
        if value is not None:
            words += [option, str(value)]
    return words


def next_step(command: list[str], package: str, boundary: Boundary, ends: Ends) -> list[str]:
    lead, repository = f"To find the commit, clone the repository of {package} to PATH, and run:", "PATH"
    code = ends[1]
    if isinstance(code, Source) and code.url.startswith("file:") and local_path(code.url).is_dir():
        lead, repository = "To find the commit, run:", str(local_path(code.url))
    last = "HEAD" if boundary.after == LOCAL else boundary.after
    words = [*command, "--repo", repository, "--from", boundary.before, "--to", last]
    return [lead, f"  {shlex.join(words)}"]
