from typing import Annotated

import typer

from leakbench.errors import require_linux
from leakbench.units import format_bytes
from leakbench.wording import counted


def command(
    clear: Annotated[
        bool, typer.Option("--clear", help="Remove the stacks and their downloads. Results are kept.")
    ] = False,
) -> None:
    """Show the size of the cached stacks, or remove them.

    A stack is a Python interpreter with its packages, which leakbench builds for a measurement. Set
    LEAKBENCH_CACHE to keep the stacks in another folder.
    """
    require_linux()
    from leakbench.stacks import cache_dir, cache_usage, clear_cache

    usage = cache_usage()
    contents = f"{counted(usage.stacks, 'stack')}, {format_bytes(usage.size_bytes)}"
    if clear:
        clear_cache()
        print(f"Removed {contents} from {cache_dir()}")
    else:
        print(f"{cache_dir()}: {contents}")
