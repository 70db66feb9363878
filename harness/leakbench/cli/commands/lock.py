import sys
from typing import Annotated

import typer

from leakbench.errors import Exit, UsageError, gravest, require_linux
from leakbench.wording import counted, printable


def command(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="CASE", help="By default, every case that uses locks.", show_default=False),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Resolve the stacks anew, even if their locks are current.")
    ] = False,
) -> None:
    """Write the locks of cases' stacks.

    A lock lists the files of a stack with their hashes, so that every build of it is the same. Only the locks
    that are missing or outdated are written, and those that no case needs are removed. A case of your own
    uses locks once you have named it here.
    """
    require_linux()
    from leakbench.catalog import load_case, load_cases
    from leakbench.stacks.locks.find import uses_locks
    from leakbench.stacks.locks.update import remove_unused, update_locks

    if again and not names:
        raise UsageError("--again may change what a case measures, so it needs a case. Name one or more.")
    errors: list[UsageError] = []
    if names:
        cases = [load_case(name) for name in dict.fromkeys(names)]
    else:
        readable, errors = load_cases()
        cases = [case for case in readable if uses_locks(case)]
    for error in errors:
        _say(f"leakbench: {error}")
    exit_codes = [error.exit_code for error in errors]
    written = current = 0
    for update in update_locks(cases, again, _say):
        if update.error:
            _say(f"leakbench: {update.title}: {update.error}")
            exit_codes.append(update.error.exit_code)
        elif update.not_lockable:
            print(f"{update.title} is not locked, because {update.not_lockable}.")
        elif update.written:
            print(printable(f"Wrote {update.written}"), flush=True)
            written += 1
        else:
            current += 1
    removed = remove_unused(cases)
    print(f"{counted(written, 'lock')} written, {current} current, {counted(len(removed), 'file')} removed.")
    if (exit_code := gravest(exit_codes)) is not Exit.OK:
        raise typer.Exit(exit_code)


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
