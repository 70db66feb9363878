"""Writes docs/corpus.md from the catalog and result files, and prints the README's short table.

After `asv run`: python scripts/case_table.py .asv/measurements
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer
from msgspec import structs

from bench import FIRST_CASES
from leakbench.catalog import Case, Evidence, Target, read_case
from leakbench.catalog.find import BUILT_IN
from leakbench.errors import UsageError, exit_on_error
from leakbench.files import write_atomically
from leakbench.model.terms import Device, Verdict
from leakbench.results import Result, read_results
from leakbench.text.describe import evidence_text, rate_text, verdict_text

PAGE = Path(__file__).resolve().parents[1] / "docs" / "corpus.md"
UNMEASURED = "not measured"

Measured = dict[tuple[str | None, str | None], Result]  # by CASE:VARIANT and release


def newest_results(paths: Iterable[Path]) -> Measured:
    files = [file for path in paths for file in (sorted(path.rglob("*.json")) if path.is_dir() else [path])]
    results = [result for file in files for result in read_results(file) if is_on_own_cpu_stack(result)]
    if not results:
        raise UsageError("These files hold no measurement of a case's CPU stack. Run `asv run`.")
    results.sort(key=lambda result: result.started.timestamp() if result.started else 0)
    return {(result.name, result.release): result for result in results}


def is_on_own_cpu_stack(result: Result) -> bool:
    built = result.environment is not None and result.environment.stack is not None
    return built and result.judgement is not None and result.device is Device.CPU


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = (" ".join(cell.split()).replace("|", r"\|").replace("<", "&lt;") for cell in cells)
        return f"| {' | '.join(texts)} |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def headline(case: Case, measured: Measured) -> Iterator[tuple[str, str, str]]:
    """Releases, verdict and growth of the main variant, a row for each verdict."""
    variant = case.main_variant
    targets = [case.target(variant, release) for release in case.releases(variant)]
    unmeasured = UNMEASURED if Device.CPU in case.devices(variant) else f"{UNMEASURED} (CUDA only)"

    def verdict(target: Target) -> str:
        result = measured.get((target.name, target.release))
        text = verdict_text(result) if result else unmeasured
        return text if target.variant == "reported" else f"`{target.variant}`: {text}"

    for text, group in groupby(targets, verdict):
        same = list(group)
        newest = measured.get((same[-1].name, same[-1].release))
        releases = ", ".join(str(target.release) for target in same)
        yield f"{same[0].library} {releases}", text, rate_text(newest) if newest else ""


def short_table(cases: Sequence[Case], measured: Measured) -> str:
    by_name = {case.name: case for case in cases}
    rows = [
        ("" if index else f"[{name}](cases/{name}/README.md)", *row)
        for name in FIRST_CASES
        for index, row in enumerate(headline(by_name[name], measured))
    ]
    return table(("Case", "Releases", "Verdict", "Growth"), rows)


def overview(cases: Sequence[Case], measured: Measured) -> str:
    rows = [
        (
            f"[{case.name}](#{case.name})",
            case.spec.title,
            case.spec.fault,
            evidence_text(case.variant(case.main_variant).evidence or Evidence()),
            "; ".join(f"{verdict} on {releases}" for releases, verdict, _ in headline(case, measured)),
        )
        for case in cases
    ]
    return table(("Case", "Symptom", "Fault", "Evidence", "The reported loop"), rows)


def variant_rows(case: Case, measured: Measured) -> Iterator[tuple[str, ...]]:
    for name, variant in case.spec.variants.items():
        role = " (control)" if variant.control else " (analogue)" if variant.analogue else ""
        label = (f"`{name}`{role}", variant.about)
        if Device.CPU not in case.devices(name):
            yield *label, "", "[CUDA only](cuda.md)", "", ""
            continue
        for release in case.releases(name):
            if result := measured.get((f"{case.name}:{name}", release)):
                today = structs.replace(result, expectation=case.target(name, release).expectation)
                verdict = verdict_text(result) + (", **not as expected**" if today.unexpected else "")
                yield *label, release, verdict, rate_text(result), f"{result.steps:,}"
            else:
                yield *label, release, UNMEASURED, "", ""
            label = ("", "")


def section(case: Case, measured: Measured) -> str:
    origins = []
    if case.spec.source:
        origins.append(f"[source report]({case.spec.source})")
    if case.spec.swept:
        origins.append("[found by a sweep](finds.md)")
    links = ", ".join([f"[README](../cases/{case.name}/README.md)", *origins])
    header = ("Variant", "What it does", case.spec.library, "Verdict", "Growth", "Steps")
    return f"## {case.name}\n\n{case.spec.title}. {links}.\n\n{table(header, variant_rows(case, measured))}"


def provenance(measured: Measured) -> str:
    days = sorted({str(result.started.date()) for result in measured.values() if result.started})
    environments = (result.environment for result in measured.values() if result.environment)
    machines = sorted(
        {
            f"{environment.architecture}, {environment.cpu_count} cores, {environment.libc}"
            for environment in environments
        }
    )
    when = " to ".join(dict.fromkeys(days[:1] + days[-1:]))
    return f"Measured on {when}, on the CPU ({'; '.join(machines)}), one run for each row."


def is_look_alike(case: Case) -> bool:
    variant = case.main_variant
    expectations = (case.target(variant, release).expectation for release in case.releases(variant))
    verdicts = {verdict for expectation in expectations if expectation for verdict in expectation.verdicts}
    return Verdict.LEAK not in verdicts and bool(verdicts - {Verdict.FLAT})


def page(cases: Sequence[Case], measured: Measured) -> str:
    swept = sum(bool(case.spec.swept) for case in cases)
    look_alikes = sum(map(is_look_alike, cases))
    introduction = (
        f"There are {len(cases)} cases. Sweeps found {swept}, and the rest come from public reports.\n"
        f"In {look_alikes}, memory climbs and the cause is not a leak. {provenance(measured)}\n"
        "Repeat a row with `leakbench run CASE:VARIANT --release VERSION`, or all of them with\n"
        "`asv run`. `python scripts/case_table.py .asv/measurements` then generates this page\n"
        "from the catalog and those results.\n\n"
        "Growth is the rate for `leak`, the amount for `bounded` and `reclaimable`, and the detection floor\n"
        "for `flat`. [The method](method.md) explains the verdicts."
    )
    sections = (section(case, measured) for case in cases)
    return "\n\n".join(["# The corpus", introduction, overview(cases, measured), *sections]) + "\n"


@exit_on_error()
def main(
    results: Annotated[list[Path], typer.Argument(help="Result files, or folders of them.")],
    out: Annotated[Path, typer.Option(help="Where to write the page.")] = PAGE,
) -> None:
    cases = [read_case(file.parent) for file in sorted(BUILT_IN.glob("*/case.toml"))]
    measured = newest_results(results)
    write_atomically(out, page(cases, measured))
    print(short_table(cases, measured))


if __name__ == "__main__":
    typer.run(main)
