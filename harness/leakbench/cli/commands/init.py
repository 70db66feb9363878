import shlex
from pathlib import Path
from typing import Annotated

import typer


def command(folder: Annotated[Path, typer.Argument(metavar="DIR", help="It is made if need be.")]) -> None:
    """Prepare a folder in which `asv run` works."""
    from leakbench.asv.project import prepare

    written = prepare(folder)
    for path in written:
        print(f"Wrote {path}")
    print(f"{folder} is {'' if written else 'already '}ready. Next:")
    print(f"  cd {shlex.quote(str(folder))}")
    print("  asv run lmdb      (or any library of `leakbench list`; a bare `asv run` takes them all)")
    print("  asv publish && asv preview")
