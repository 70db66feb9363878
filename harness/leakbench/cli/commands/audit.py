import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from leakbench.wording import printable

_WIDEST_TEXT = 110  # longer lines are hard to read
_FILE = (
    "A requirements file, uv.lock, poetry.lock, pylock.toml or environment.yml. Without it, the installed "
    "packages are audited."
)
_PYTHON = (
    "Audit the packages of this interpreter, in place of those beside leakbench. With FILE, evaluate the "
    "file's markers for it."
)


def command(
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help=_FILE)] = None,
    python: Annotated[Path | None, typer.Option("--python", metavar="PATH", help=_PYTHON)] = None,
    json: Annotated[
        Path | None,
        typer.Option("--json", metavar="FILE", dir_okay=False, help="Write the findings to this file."),
    ] = None,
) -> None:
    """List the known leaks of the packages that you use.

    It answers from the cases, with no network and no measuring. It exits with 1 if a package has a leak that
    is the library's fault. A look-alike is only advice, and a release that nothing is known of is said to be
    unknown.
    """
    from leakbench.audit.documents import audit_document
    from leakbench.audit.findings import audit
    from leakbench.audit.inventory import other_active_environment, take_inventory
    from leakbench.audit.summary import summary_text
    from leakbench.errors import UsageError
    from leakbench.files import check_writable, write_json

    if json and file and json.resolve() == file.resolve():
        raise UsageError(f"--json would overwrite {file}. Choose another name.")
    check_writable(json)
    audited = audit(take_inventory(file, python))
    if json:
        write_json(json, audit_document(audited))
    width = min(shutil.get_terminal_size().columns, _WIDEST_TEXT) if sys.stdout.isatty() else None
    print(summary_text(audited, width))
    notes = [str(error) for error in audited.errors]
    if file is None and python is None and (active := other_active_environment()):
        notes.append(f"This is not the active environment. To audit that, add --python {active}")
    for note in notes:
        print(printable(f"leakbench: {note}"), file=sys.stderr)
    raise typer.Exit(audited.exit_code)
