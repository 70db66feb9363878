"""The benchmarks that asv discovers, made from the catalog."""

from collections.abc import Callable

from leakbench.asv.figures import FIGURES, Figure, benchmark_name, benchmark_version
from leakbench.asv.tracks import Track, tracks_of
from leakbench.catalog import load_cases
from leakbench.results.describe import run_command


def benchmarks() -> dict[str, Callable[[], float | None]]:
    cases, _ = load_cases()  # the plugin names the cases that cannot be read
    return {
        benchmark_name(track.name, figure): _benchmark(track, figure)
        for track in tracks_of(cases)
        for figure in FIGURES
    }


def _benchmark(track: Track, figure: Figure) -> Callable[[], float | None]:
    def measure_alone() -> float | None:
        """On the newest pinned release. The plugin takes all of a track's figures from one run instead."""
        from leakbench.runner import run_target

        level = figure.level(run_target(track.target()))
        return level.value if level else None

    no_leak = f" {figure.floor:g} means none." if figure.can_regress else " It raises no alarm."
    command = run_command(track.case.name, track.variant, None, track.device)
    vars(measure_alone).update(
        benchmark_name=benchmark_name(track.name, figure),
        pretty_source=f"# {figure.about}{no_leak}\n{command}",
        unit=figure.unit,
        version=benchmark_version(track.target().step),
    )
    return measure_alone
