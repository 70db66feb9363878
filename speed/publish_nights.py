"""Times publishing a generated history of growing length: `python -m speed.publish_nights`."""

import argparse
import random
import resource
import shutil
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

from msgspec import structs

from leakbench.asv.project import prepare
from leakbench.catalog import load_case, load_cases
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario, scenarios_of
from leakbench.history.store import History
from leakbench.model.terms import Device
from leakbench.nightly.folder import NIGHTS_WITH_SERIES
from leakbench.results import Judged, Result, read_results
from leakbench.site.page import publish_site
from leakbench.units import format_bytes

STORED = Path(__file__).parents[1] / "tests/fixtures/asv_history/history/measurements/default"
FLAT, LEAK = (
    read_results(STORED / f"lmdb-{release}" / "forked_lmdb.reported.cpu.json")[0]
    for release in ("1.6.2", "1.7.1")
)
LAST_NIGHT = date(2026, 12, 25)
_noise = random.Random(0)


def generated(scenario: Scenario, leaks: bool, with_series: bool) -> Result:
    """A real result under the scenario's name, with noise in the figures that have it."""
    result = LEAK if leaks else FLAT
    assert result.judgement
    judgement = structs.replace(
        result.judgement,
        resident_growth=_noise.uniform(0, 9000),
        peak_bytes=int(_noise.uniform(3e8, 4e8)),
        seconds_per_step=_noise.uniform(0.001, 0.002),
    )
    return structs.replace(
        result,
        case=scenario.case.name,
        variant=scenario.variant,
        step=scenario.target().step,
        outcome=Judged(judgement),
        series=result.series if with_series else None,
    )


def add_nights(history: History, scenarios: list[Scenario], days_ago: range) -> None:
    """Each scenario changes its verdict every hundred nights."""
    for number, scenario in enumerate(scenarios):
        for days in days_ago:
            result = generated(scenario, (days + 7 * number) // 100 % 2 == 0, days < NIGHTS_WITH_SERIES)
            history.write(Revision(scenario.library, LAST_NIGHT - timedelta(days)), scenario.name, [result])


def cpu_seconds() -> float:
    used = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return sum(usage.ru_utime + usage.ru_stime for usage in used)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="by default, all")
    parser.add_argument("--nights", type=int, nargs="+", default=[250, 500, 1000])
    arguments = parser.parse_args()
    scenarios = scenarios_of([load_case(name) for name in arguments.cases] or load_cases()[0], [Device.CPU])
    print(f"{len(scenarios)} variants of {len({scenario.library for scenario in scenarios})} libraries")
    print(f"{'nights':>6} {'wall s':>8} {'CPU s':>8} {'CPU ms a night':>15} {'page':>10}")
    with tempfile.TemporaryDirectory() as folder:
        history = History(Path(folder))
        prepare(history.root, history=".")
        for scenario in scenarios:
            for revision in scenario.pinned:
                result = generated(scenario, leaks=True, with_series=True)
                history.add(revision, scenario.name, structs.replace(result, release=revision.release))
        lengths = sorted(arguments.nights)
        for stored, nights in zip([0, *lengths], lengths, strict=False):
            add_nights(history, scenarios, range(stored, nights))
            shutil.rmtree(history.root / "results", ignore_errors=True)  # as in CI, which does not keep them
            wall_s, cpu_s = time.monotonic(), cpu_seconds()
            publish_site(history)
            wall_s, cpu_s = time.monotonic() - wall_s, cpu_seconds() - cpu_s
            page = format_bytes((history.root / "site" / "index.html").stat().st_size)
            print(
                f"{nights:>6} {wall_s:>8.1f} {cpu_s:>8.1f} {1000 * cpu_s / nights:>15.0f} {page:>10}",
                flush=True,
            )


if __name__ == "__main__":
    main()
