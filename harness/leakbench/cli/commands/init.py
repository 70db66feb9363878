import shlex
from pathlib import Path
from typing import Annotated

import typer

from leakbench.errors import UsageError


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder to prepare. It is created if it does not exist.")
    ],
    repo: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="Follow this git checkout's commits in place of releases, with the cases of its package.",
        ),
    ] = None,
    package: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="With --repo: the package's name, if only a build could tell it."),
    ] = None,
) -> None:
    """Prepare a folder for tracking cases with asv (airspeed velocity).

    asv then follows releases, or with --repo the commits of a repository. The folder also gets GitHub
    workflows. Nothing is written outside it.
    """
    from leakbench.asv.setting_up import set_up_commits, set_up_releases
    from leakbench.cli import terminal
    from leakbench.stacks.repository import Repository

    if repo is not None:
        with terminal.progress("init") as progress:
            set_up = set_up_commits(folder, Repository.open(repo), package, progress)
    elif package is not None:
        raise UsageError("--package needs --repo. Add that, or drop --package to follow releases.")
    else:
        set_up = set_up_releases(folder)
    lines = [f"Wrote {path}" for path in set_up.written]
    lines.append(f"{folder} is {'' if set_up.written else 'already '}ready. Next:")
    commands = [f"cd {shlex.quote(str(folder))}", *set_up.first_run]
    commands.append("asv publish && asv preview --html-dir .asv/site")
    lines += [f"  {text}" for text in commands]
    terminal.out.print(*lines, *set_up.left_to_do, sep="\n")
