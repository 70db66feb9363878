import json
import shutil

import pytest
from msgspec import structs

from fixtures.asv_history import FLAT, LEAK, copy_of_case
from leakbench.catalog import load_cases
from leakbench.errors import UsageError
from leakbench.history.scenarios import scenarios_of
from leakbench.history.store import History
from leakbench.nightly import job
from leakbench.nightly.job import merge_night, run_night
from leakbench.nightly.measuring import NightOptions
from leakbench.nightly.splitting import Load, fewest_shares, loads_of, matrix_text, split
from leakbench.sharding import Shard
from leakbench.site.page import publish_site
from leakbench.units import GIB
from support import leakbench

NAMES = ["one", "two"]


@pytest.fixture(autouse=True)
def two_libraries(script, tmp_path, monkeypatch):
    copy_of_case(tmp_path, "one")
    cases = copy_of_case(tmp_path, "two", library=('library = "lmdb"', 'library = "other"'))
    monkeypatch.setenv("LEAKBENCH_CASES", str(cases))


def run_shards(folder, count, history=None):
    folders = [folder / f"shard {index + 1}" for index in range(count)]
    for index, out in enumerate(folders):
        if history:
            shutil.copytree(history, out)
        run_night(NightOptions(out=out, cases=NAMES), shard=Shard(index + 1, count))
    return folders


def contents(folder):
    history = History(folder)
    results = {
        (revision.name, name): [(result.release, result.verdict) for result in history.read(revision, name)]
        for revision in history.revisions()
        for name in history.scenario_names(revision)
    }
    bundles = sorted(path.relative_to(folder) for path in folder.glob("reports/*/*/*"))
    return results, bundles, (folder / "summary.md").read_text()


@pytest.mark.parametrize("count", [1, 4, 40])
def test_each_scenario_and_each_stack_has_one_shard(count):
    scenarios = scenarios_of(load_cases()[0])
    libraries = [share.names for share in split(loads_of(scenarios), count)]
    shares = [[scenario for scenario in scenarios if scenario.library in names] for names in libraries]
    assert sorted(scenario.name for share in shares for scenario in share) == sorted(
        scenario.name for scenario in scenarios
    )
    stacks = [
        {scenario.target(pin.release).stack for scenario in share for pin in scenario.pinned}
        for share in shares
    ]
    assert sum(map(len, stacks)) == len(set().union(*stacks))


@pytest.mark.parametrize(("minutes", "gib", "count"), [(1, 0.1, 1), (20, 0.1, 12), (1, 2, 9), (90, 0.1, 35)])
def test_the_number_of_shards_follows_from_time_and_from_disk(minutes, gib, count):
    work = {f"library{n}": Load(60 * minutes, int(gib * GIB)) for n in range(35)}
    shares = fewest_shares(work)
    assert len(shares) == count
    assert shares == split(dict(reversed(work.items())), count)
    cached = [row["disk_bytes"] for row in json.loads(matrix_text(shares))["include"] if row["cache"]]
    assert 0 < sum(cached) < 10e9


def test_a_plan_writes_nothing_and_does_not_depend_on_the_history(script, tmp_path):
    def plan():
        done = leakbench("nightly", *NAMES, "--out", script.out, "--plan")
        return [(row["shard"], row["work"], row["minutes"]) for row in json.loads(done.stdout)["include"]]

    assert plan() == [("1/1", "lmdb, other", 6)]
    assert not script.out.exists()
    script.night(NAMES, reported=structs.replace(FLAT, duration_s=2400))
    assert plan() == [("1/1", "lmdb, other", 6)]


def test_shards_that_split_the_work_differently_are_found_out(script, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    run_night(NightOptions(out=first, cases=["one", "two"]), shard=Shard(1, 2))
    run_night(NightOptions(out=second, cases=["one"]), shard=Shard(2, 2))

    outcome = merge_night(NightOptions(out=script.out), [first, second])

    assert outcome.exit_code == 3
    assert outcome.problems[0].startswith("No shard took other")


@pytest.mark.parametrize("shards_have_history", [True, False])
def test_a_merge_gives_what_one_run_would(script, tmp_path, shards_have_history):
    merged = tmp_path / "merged"
    script.night(NAMES)
    assert merge_night(NightOptions(out=merged), run_shards(tmp_path / "first", 3)).exit_code == 0
    whole = script.night(NAMES, reported=LEAK)
    shards = run_shards(tmp_path / "second", 3, merged if shards_have_history else None)
    measured = len(script.measured)
    joined = merge_night(NightOptions(out=merged), shards)
    assert len(script.measured) == measured
    assert (joined.exit_code, joined.findings) == (1, whole.findings)
    assert contents(merged) == contents(script.out)
    assert merge_night(NightOptions(out=merged), shards).exit_code == 0
    assert contents(merged)[:2] == contents(script.out)[:2]


def test_a_missing_shard_is_named(script, tmp_path):
    outcome = merge_night(NightOptions(out=script.out), run_shards(tmp_path, 2)[:1])
    assert (outcome.exit_code, outcome.problems) == (3, ("Shard 2/2 is missing.",))
    assert len(outcome.rows) == 2


@pytest.mark.parametrize("listed_by_the_shell", [True, False])
@pytest.mark.parametrize("count", [1, 2])
def test_a_merge_takes_both_layouts_of_downloaded_artifacts(script, tmp_path, count, listed_by_the_shell):
    shards = run_shards(tmp_path / "downloads", count)
    downloads = shards[0] if count == 1 else shards[0].parent
    outcome = merge_night(
        NightOptions(out=script.out), [*downloads.iterdir()] if listed_by_the_shell else [downloads]
    )
    assert (outcome.exit_code, len(outcome.rows)) == (0, 4)


def test_a_killed_shard_gives_what_it_had(script, tmp_path):
    script.tonight["open_in_worker"] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        run_shards(tmp_path, 1)
    outcome = merge_night(NightOptions(out=script.out), [tmp_path / "shard 1"])
    assert outcome.exit_code == 3
    assert [row.scenario.name for row in outcome.rows] == ["one.reported.cpu"]
    assert "one.open_in_worker.cpu" in outcome.problems[0]


def test_shards_of_two_nights_are_refused(script, tmp_path):
    first = run_shards(tmp_path / "first", 1)
    script.calendar.advance()
    with pytest.raises(UsageError, match="different nightly runs"):
        merge_night(NightOptions(out=script.out), first + run_shards(tmp_path / "second", 1))


def test_the_command_merges_several_folders(script, tmp_path, monkeypatch):
    shards = run_shards(tmp_path, 2)
    monkeypatch.setattr(job, "publish_site", publish_site)
    done = leakbench("nightly", "--out", script.out, "--merge", *shards)
    assert done.returncode == 0, done.stderr
    assert len(contents(script.out)[0]) == 2 * 2 * 3
    assert (script.out / "site/asv/index.json").is_file()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shard", "0/2"], "is not a shard"),
        (["--shard", "1/2", "--merge", "."], "Drop --shard"),
        (["--merge", "nowhere"], "has no night.json"),
        (["--plan", "--shard", "1/2"], "Drop --shard"),
        (["--sweep", "lmbd"], "Did you mean 'lmdb'?"),
        (["--sweep-budget", "-1"], "is not a time"),
        (["--sweep-list", "nowhere.toml"], "Cannot read nowhere.toml"),
        (["onee"], "Did you mean 'one'?"),
    ],
)
def test_bad_usage(tmp_path, arguments, message):
    done = leakbench("nightly", "--out", tmp_path / "new", *arguments)
    assert done.returncode == 2
    assert message in done.stderr
    assert not (tmp_path / "new").exists()
