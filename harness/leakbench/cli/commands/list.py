import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leakbench.errors import Exit, UsageError
from leakbench.model.terms import Device
from leakbench.wording import printable

if TYPE_CHECKING:
    from leakbench.catalog import Case

_JSON = "Write what is known of each release to this file. It is what `leakbench audit` answers from."


def command(
    json: Annotated[Path | None, typer.Option("--json", metavar="FILE", dir_okay=False, help=_JSON)] = None,
) -> None:
    """List the cases, with their releases and variants.

    A case is a workload that reproduces a memory problem in a library. Its variants are versions of that
    workload, and a control is a variant that should not leak. Set LEAKBENCH_CASES to the folder of your own
    cases to list them too.
    """
    from leakbench.catalog import load_cases

    cases, errors = load_cases()
    if json:
        errors += _write_knowledge(json, cases)
    for case in cases:
        print(printable(f"{case.name}  {case.spec.title}").rstrip())
        variants = [
            name + "".join(f" ({mark})" for mark, applies in marks.items() if applies)
            for name, variant in case.spec.variants.items()
            for marks in [{"control": variant.control, "CUDA": Device.CPU not in case.devices(name)}]
        ]
        pins: dict[str, dict[str, object]] = {}
        for name, variant in case.spec.variants.items():
            pins.setdefault(case.library(name), {}).update(variant.releases or case.spec.releases)
        lines = [f"{library} {', '.join(own)}" for library, own in pins.items()]
        lines += [
            f"{case.spec.library} {release} is broken: {why}" for release, why in case.spec.broken.items()
        ]
        # Spaces within a variant are swapped for \0 while wrapping, so that it stays on one line.
        for line in [*map(printable, lines), ", ".join(variant.replace(" ", "\0") for variant in variants)]:
            print(
                textwrap.fill(line, 100, initial_indent="    ", subsequent_indent="    ").replace("\0", " ")
            )
    for error in errors:
        typer.echo(printable(f"leakbench: {error}"), err=True)
    raise typer.Exit(Exit.USAGE if errors else Exit.OK)


def _write_knowledge(file: Path, cases: "list[Case]") -> list[UsageError]:
    """Returns what is wrong with the measurements that could not be read."""
    from leakbench.audit.documents import knowledge_document
    from leakbench.catalog.knowledge import knowledge_of
    from leakbench.files import check_writable, write_json

    check_writable(file)
    knowledge = [knowledge_of(case) for case in cases]
    write_json(file, knowledge_document(knowledge))
    return [known.error for known in knowledge if known.error]
