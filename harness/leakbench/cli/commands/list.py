import textwrap

import typer

from leakbench.errors import Exit
from leakbench.model.terms import Device
from leakbench.wording import printable


def command() -> None:
    """List the cases, with their releases and variants.

    A case is a workload that reproduces a memory problem in a library. Its variants are versions of that
    workload, and a control is a variant that should not leak. Set LEAKBENCH_CASES to the folder of your own
    cases to list them too.
    """
    from leakbench.catalog import load_cases

    cases, errors = load_cases()
    for case in cases:
        print(printable(f"{case.name}  {case.spec.title}").rstrip())
        variants = [
            name + "".join(f" ({mark})" for mark, applies in marks.items() if applies)
            for name, variant in case.spec.variants.items()
            for marks in [{"control": variant.control, "CUDA": Device.CPU not in case.devices(name)}]
        ]
        pins = {case.library(name): variant.releases for name, variant in case.spec.variants.items()}
        lines = [f"{library} {', '.join(own or case.spec.releases)}" for library, own in pins.items()]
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
