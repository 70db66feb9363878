"""`leakbench new`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer


def command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Letters, digits and underscores.")],
) -> None:
    """Start a case of your own, in a new folder that runs as it is."""
    from leakbench.scaffold import write_case

    folder = write_case(name, Path.cwd())
    print(f"Wrote {name}/ with workload.py, case.toml and README.md. Run it, then put your own loop in it:")
    print(f"  LEAKBENCH_CASES={shlex.quote(str(folder))} leakbench run {name}")
