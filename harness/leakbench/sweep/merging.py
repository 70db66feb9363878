"""Joins the folders of a sweep's shards."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from leakbench.errors import UsageError
from leakbench.report.folder import copy_draft, place_for_copy
from leakbench.results.stored import read_runs, write_results
from leakbench.results.sweeps import SWEEP_FILE, Sweep
from leakbench.sharding import Shard, missing_shards, shard_folders
from leakbench.sweep.folder import REPORTS, RESULTS, check_folder, is_ours, read_sweep, write_sweep
from leakbench.sweep.grouping import against, joined
from leakbench.sweep.journal import JOURNAL_FILE


def merge_sweeps(out: Path, folders: Sequence[Path], baseline: Sweep | None) -> Sweep:
    check_folder(out)
    others = [folder for folder in shard_folders(folders, SWEEP_FILE) if folder.resolve() != out.resolve()]
    if len(others) < len(folders) and out.resolve() in map(Path.resolve, folders):
        raise UsageError(f"{out} is one of the shards. Choose another --out.")
    shards = {folder: read_sweep(folder) for folder in others if _has_a_summary(folder)}
    if not shards:
        raise UsageError("None of these shards has finished. Run them again: each resumes where it stopped.")
    if len({(sweep.selection, sweep.shard.count) for sweep in shards.values()}) > 1:
        raise UsageError(
            "These are not shards of one sweep: their tests, or their numbers of shards, differ. "
            "Run every shard with the same pytest arguments and the same N in --shard I/N."
        )
    sweeps = {sweep.shard: (folder, sweep) for folder, sweep in shards.items()}.values()
    leaks = joined(leak for _, sweep in sweeps for leak in sweep.leaks)
    sources = {leak.report: folder for folder, sweep in sweeps for leak in sweep.leaks}
    for index, leak in enumerate(leaks):
        if leak.report:
            leaks[index] = structs.replace(leak, report=_copy_report(sources[leak.report], leak.report, out))
    for folder, _ in sweeps:
        for file in folder.glob(f"{RESULTS}/*.json"):
            write_results(out / RESULTS / file.name, read_runs(file))
    parts = [sweep for _, sweep in sweeps]
    outcomes = sorted((test for part in parts for test in part.tests), key=lambda test: test.id)
    sweep = structs.replace(
        parts[0],
        leaks=against(leaks, outcomes, baseline),
        tests=tuple(outcomes),
        shard=Shard(),
        stopped=any(part.stopped for part in parts),
        screening_s=sum(part.screening_s for part in parts),
        duration_s=sum(part.duration_s for part in parts),
        problems=(
            *missing_shards(part.shard for part in parts),
            *(text for part in parts for text in part.problems),
        ),
    )
    return write_sweep(out, sweep)


def _has_a_summary(folder: Path) -> bool:
    """A shard that was stopped has one. In one that was killed, any sweep.json is from an earlier run."""
    if not (folder / JOURNAL_FILE).exists():
        return True
    return (folder / SWEEP_FILE).is_file() and read_sweep(folder).stopped


def _copy_report(shard: Path, report: str, out: Path) -> str:
    """Returns the copy's place within `out`."""
    name = Path(REPORTS, Path(report).name)
    if not (is_ours(name) and (shard / name).is_dir()):
        raise UsageError(f"{shard / SWEEP_FILE} is damaged. Run that shard again.")
    folder = place_for_copy(shard / name, out / name)
    copy_draft(shard / name, folder)
    return f"{REPORTS}/{folder.name}"
