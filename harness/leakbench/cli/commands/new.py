import shlex
from pathlib import Path
from typing import Annotated

import typer


def command(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="The name of the case and of its folder: a letter, then letters, digits and underscores.",
        ),
    ],
) -> None:
    """Create a case of your own from a working template."""
    from leakbench.scaffold import write_case

    folder = write_case(name, Path.cwd())
    print(f"Wrote {name}/ with workload.py, case.toml and README.md. Run it, then put your own loop in it:")
    print(f"  LEAKBENCH_CASES={shlex.quote(str(folder))} leakbench run {name}")
