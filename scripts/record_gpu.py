"""Records the outcomes of `make test-gpu` in the repository, so that nothing is marked as verified by hand.

    PYTHONPATH=tests python scripts/record_gpu.py .gpu/outcomes.jsonl

It rewrites the first lines and the table of docs/cuda.md. A trial that was right becomes a series in
tests/recorded. A variant that met its expectation gets the card and the release in its case.toml.
"""

import json
import lzma
import re
import sys
import tempfile
import textwrap
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from case_table import table
from gpu.trials import TRIALS
from leakbench.errors import UsageError, exit_on_error
from leakbench.results.runs import Result, Run
from leakbench.results.stored import FORMAT, read_runs
from leakbench.text.describe import rate_text, verdict_text

ROOT = Path(__file__).resolve().parents[1]
PAGE, RECORDED = Path("docs/cuda.md"), Path("tests/recorded")
ROWS = RECORDED / "gpu.json"
START, END = "<!-- scripts/record_gpu.py writes from here -->", "<!-- to here -->"
OPENING_START = "<!-- scripts/record_gpu.py writes these lines -->"


class Outcome(msgspec.Struct):
    name: str
    card: str
    mistakes: list[str]
    result: dict[str, Any]


class Row(msgspec.Struct):
    card: str
    said: str
    mistakes: list[str]


def rows_in(root: Path) -> dict[str, Row]:
    return msgspec.json.decode((root / ROWS).read_bytes(), type=dict[str, Row])


def opening(rows: dict[str, Row]) -> str:
    """What has run on a GPU and what has not, in two sentences."""
    names = [trial.name for trial in TRIALS]
    ran = [name for name in names if name in rows]
    has_run = "nothing"
    if ran:
        cards = ", ".join(sorted({rows[name].card for name in ran}))
        wrong = sum(bool(rows[name].mistakes) for name in ran)
        has_run = f"{_shares(ran)}. That was on {cards}, and {wrong or 'none'} of them went wrong"
    has_not = _shares([name for name in names if name not in rows]) or "none of the trials"
    lines = (f"- **Has run on a GPU:** {has_run}.", f"- **Has never run on a GPU:** {has_not}.")
    wrapped = (textwrap.fill(line, 120, subsequent_indent="  ", break_on_hyphens=False) for line in lines)
    return "\n\n".join([OPENING_START, "\n".join(wrapped), END])


def _shares(names: list[str]) -> str:
    """How many of each case's trials these are, and how many of the rest."""
    totals = Counter(trial.name.rpartition(":")[0] for trial in TRIALS)
    parts = []
    for case, count in Counter(name.rpartition(":")[0] for name in names).items():
        share = "the" if count == totals[case] else f"{count} of the"
        kind = f"CUDA variants of `{case}`" if case else "trials of leakbench's own GPU code"
        parts.append(f"{share} {totals[case]} {kind}")
    return ", ".join(parts)


def section(rows: dict[str, Row]) -> str:
    names = [trial.name for trial in TRIALS]
    cells = [
        [f"`{name}`", row.card, row.said, "; ".join(row.mistakes) or "yes"]
        for name in names
        if (row := rows.get(name))
    ]
    parts = []
    if cells:
        parts.append(table(["Trial", "Card", "Result", "As expected"], cells))
    if missing := [name.rpartition(":") for name in names if name not in rows]:
        groups = (
            f"- {f'Of `{case}`' if case else 'Planted workloads and commands'}: "
            + ", ".join(f"`{name}`" for _, _, name in group)
            for case, group in groupby(missing, lambda parts: parts[0])
        )
        parts += ["These have never run on a GPU:", "\n".join(groups)]
    return "\n\n".join([START, *parts, END])


def record(outcomes: Iterable[Outcome], root: Path) -> None:
    """A later outcome of a trial replaces an earlier one."""
    rows = rows_in(root)
    for outcome in outcomes:
        run = _read(outcome.result)
        said = verdict_text(run) + (f", {rate_text(run)}" if isinstance(run, Result) and run.leaks else "")
        rows[outcome.name] = Row(outcome.card, said, outcome.mistakes)
        series = root / RECORDED / f"gpu-{outcome.name.replace(':', '-')}.json.xz"
        series.unlink(missing_ok=True)
        if not outcome.mistakes and isinstance(run, Result) and run.series:
            # These name that machine's packages and paths.
            result = outcome.result | dict.fromkeys(["environment", "workload", "attribution", "sites"])
            series.write_bytes(lzma.compress(_file(result)))
        if ":" in outcome.name:
            _mark(root / "cases" / outcome.result["case"] / "case.toml", outcome)
    (root / ROWS).write_bytes(msgspec.json.format(msgspec.json.encode(rows)) + b"\n")
    page = (root / PAGE).read_text()
    for start, text in ((OPENING_START, opening(rows)), (START, section(rows))):
        before, _, rest = page.partition(start)
        page = before + text + rest.partition(END)[2]
    (root / PAGE).write_text(page)


def _file(result: dict[str, Any]) -> bytes:
    return msgspec.json.encode({"format": FORMAT, "results": [result]})


def _read(result: dict[str, Any]) -> Run:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(_file(result))
        return read_runs(Path(file.name))[0]


def _mark(file: Path, outcome: Outcome) -> None:
    release = outcome.result["release"]
    marks = f'cuda.gpu = {json.dumps(outcome.card)}\ncuda.releases = "=={release}"\n'

    def marked(variant: re.Match[str]) -> str:
        keys = re.sub(r"(?m)^cuda\.(gpu|releases) = .*\n", "", variant[2])
        if release and not outcome.mistakes:
            keys = marks + keys
        return variant[1] + keys

    header = re.escape(f"[variants.{outcome.result['variant']}]")
    file.write_text(re.sub(rf"(?m)^({header}\n)((?:.+\n)*)", marked, file.read_text()))


def _outcomes(files: list[str]) -> list[Outcome]:
    try:
        return msgspec.json.Decoder(Outcome).decode_lines(b"".join(Path(file).read_bytes() for file in files))
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{error}. Pass .gpu/outcomes.jsonl, which `make test-gpu` writes.") from error


if __name__ == "__main__":
    with exit_on_error():
        record(_outcomes(sys.argv[1:]), ROOT)
