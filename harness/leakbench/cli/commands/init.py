import shlex
from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder to prepare. It is created if it does not exist.")
    ],
) -> None:
    """Prepare a folder for tracking cases with asv (airspeed velocity)."""
    from leakbench.asv.project import prepare
    from leakbench.asv.repository import absolute_case_folders
    from leakbench.catalog.find import BUILT_IN, case_folders

    own = [name for name, path in case_folders().items() if path.parent != BUILT_IN.resolve()]
    written = prepare(folder)
    for path in written:
        print(f"Wrote {path}")
    print(f"{folder} is {'' if written else 'already '}ready. Next:")
    print(f"  cd {shlex.quote(str(folder))}")
    if own:
        for name, value in absolute_case_folders().items():
            print(f"  export {name}={shlex.quote(value)}")
        pattern = shlex.quote(f"^({'|'.join(own)})[.]")
        print(f"  asv run --bench {pattern}      # your own cases; `asv run` alone adds the built-in ones")
    else:
        print("  asv run lmdb      # or another library from `leakbench list`; `asv run` alone runs all")
    print("  asv publish && asv preview")
