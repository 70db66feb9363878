"""Judges a stored result again, and shows what each rule did to its tracks.

python scripts/explain_verdict.py RESULT.json
python scripts/explain_verdict.py tests/recorded/NAME.json.xz
"""

import argparse
import lzma
import tempfile
from pathlib import Path

from leakbench.errors import exit_on_error
from leakbench.model.series import Series
from leakbench.results import Run, Watched
from leakbench.results.stored import read_runs
from leakbench.verdict.books import Books
from leakbench.verdict.judge import NOT_TRACED, judge
from leakbench.verdict.rules import RULES
from leakbench.verdict.stepped import timeline_of_steps
from leakbench.verdict.watched import timeline_of_job


def runs_in(file: Path) -> list[Run]:
    if file.suffix != ".xz" or not file.is_file():
        return read_runs(file)
    with tempfile.NamedTemporaryFile() as unpacked:
        unpacked.write(lzma.decompress(file.read_bytes()))
        unpacked.flush()
        return read_runs(Path(unpacked.name))


def lines_of(books: Books) -> list[str]:
    """One for each track, container, amount, doubt and remark."""
    lines = []
    for track in books.tracks:
        trend, less = track.trend, " less its harmless containers" if track.unreduced else ""
        lines.append(
            f"{track.process}, {track.signal.name}{less}: {track.state.name}. It is {trend.shape.name} from "
            f"{trend.since:,.0f} on, at {trend.rate.value:,.4g} {track.signal.unit}, with a floor of "
            f"{trend.floor:,.4g}"
        )
    for counted in books.containers:
        state = "LEAK" if counted.leaks else "harmless" if counted.harmless else "not steady"
        name = f"{counted.process}, the container {counted.container.path}"
        lines.append(f"{name}: {state}, at {counted.bytes_per_step:,.4g} bytes")
    for amount in books.amounts:
        lines.append(f"{amount.process}, {amount.signal}: {amount.size:,.0f} {amount.unit} of {amount.cause}")
    lines += [f"doubt: {note.code}" for note in books.doubts]
    lines += [f"remark: {note.code}" for note in books.remarks]
    return lines


def explain(series: Series, is_job: bool) -> None:
    timeline = timeline_of_job(series) if is_job else timeline_of_steps(series)
    books = Books(timeline, NOT_TRACED)
    print(f"Rates are per {'second' if is_job else 'step'}. The books open with:")
    for line in lines_of(books):
        print(f"    {line}")
    for name, rule in RULES.items():
        entries, before = books.entries, lines_of(books)
        rule(books)
        if books.entries == entries:
            continue
        after = lines_of(books)
        print(f"The rule {name} applies ({rule.__module__}.{rule.__name__}):")
        for line in before:
            if line not in after:
                print(f"  - {line}")
        for line in after:
            if line not in before:
                print(f"  + {line}")
    judgement = judge(timeline)
    print(f"Without any proof from tracing, the verdict is {judgement.verdict}.")
    for finding in judgement.findings:
        print(f"    {finding.verdict} ({finding.cause}), from the signal {finding.signal}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    with exit_on_error():
        for run in runs_in(parser.parse_args().file):
            if run.series:
                explain(run.series, is_job=isinstance(run, Watched))


if __name__ == "__main__":
    main()
