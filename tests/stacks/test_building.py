import os
import platform
import subprocess
import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import pytest

from leakbench.catalog import Library, StackSpec
from leakbench.errors import MachineError
from leakbench.model.terms import Index
from leakbench.stacks import (
    StackError,
    cache,
    ensure_stack,
    exact_spec,
    own_stack,
    upkeep,
    with_release,
    with_tools,
)
from leakbench.stacks.cache import store
from package_index import serving
from support import FROZEN

pytestmark = pytest.mark.stack


def spec(package=None, version=None, frozen=FROZEN, dependencies=True, **more):
    library = Library(package=package, version=version, dependencies=dependencies) if package else None
    return StackSpec(python="3.11", frozen=frozen, library=library, **more)


def from_pypi(stack):
    return {package.name: package.version for package in stack.packages if package.index is Index.PYPI}


def evaluate(stack, code, **env):
    env = os.environ | stack.env | env
    return subprocess.check_output([stack.python, "-c", code], env=env, text=True).strip()


def test_releases_share_a_base_and_each_imports_its_own(index):
    stacks = []
    for version in ("1.0", "2.0"):
        index.wheel("shared", version)
        stacks.append(ensure_stack(spec("shared", version)))
    assert [evaluate(stack, "import shared; print(shared.VERSION)") for stack in stacks] == ["1.0", "2.0"]
    assert stacks[0].python.resolve() == stacks[1].python.resolve()
    assert stacks[0].python_version == stacks[0].version_of("python")


def test_sources_are_compiled_once_and_edits_still_count(index):
    index.wheel("common", "1.0")
    stacks = []
    for version in ("1.0", "2.0"):
        index.wheel("compiled", version, requires=["common"])
        stacks.append(ensure_stack(spec("compiled", version)))
    first, second = (next(stack.python.parents[1].rglob("common.*.pyc")) for stack in stacks)
    assert first.samefile(second)
    source = first.parents[1] / "common.py"
    source.unlink()
    source.write_text("VERSION = 'edited'")
    assert [evaluate(stack, "import common; print(common.VERSION)") for stack in stacks] == ["edited", "1.0"]


def test_a_cached_stack_needs_no_network_and_no_installer(index, dead_url):
    index.wheel("cached", "1.0")
    built = ensure_stack(spec("cached", "1.0"))
    code = f"""
import datetime, sys
from msgspec import UNSET
from leakbench.catalog import Library, StackSpec
from leakbench.stacks import ensure_stack, own_stack
sys.modules.update(rattler=None, uv=None)
stack = ensure_stack({spec("cached", "1.0")!r}, print)
print(own_stack(stack.python).python)
""".replace("<Index.PYPI: 'pypi'>", "'pypi'")
    offline = os.environ | {"PIP_INDEX_URL": dead_url, "HTTPS_PROXY": dead_url}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=offline, text=True) == f"{built.python}\n"
    )


@pytest.mark.parametrize("asked", [spec("poisoned", "2.0"), spec(pypi=("poisoned==2.0",))])
def test_a_cached_stack_with_the_wrong_release_is_built_again(index, asked):
    index.wheel("poisoned", "2.0")
    mark = ensure_stack(asked).python.parents[1] / "leakbench.json"
    mark.write_text(mark.read_text().replace('"poisoned","version":"2.0"', '"poisoned","version":"1.0"'))
    assert '"version":"1.0"' in mark.read_text()
    assert from_pypi(ensure_stack(asked)) == {"poisoned": "2.0"}


def test_the_date_holds_everything_but_a_pinned_library(index):
    index.wheel("helper", "1.0", uploaded="2026-12-01")
    index.wheel("helper", "2.0", uploaded="2026-12-02")
    index.wheel("dated", "1.0", requires=["helper"])
    index.wheel("dated", "2.0", requires=["helper"], uploaded="2026-12-02")
    assert from_pypi(ensure_stack(spec("dated", None))) == {"dated": "1.0", "helper": "1.0"}
    assert from_pypi(ensure_stack(spec("dated", "2.0"))) == {"dated": "2.0", "helper": "1.0"}


def test_a_frozen_stack_gets_the_best_wheel_of_two_indexes(index, tmp_path, monkeypatch):
    with serving(tmp_path / "extra") as extra:
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.url)
        extra.wheel("split", "1.0", "KIND = 'pure'")
        index.wheel("split", "1.0", "KIND = 'native'", tag=f"py3-none-manylinux2014_{platform.machine()}")
        assert evaluate(ensure_stack(spec(pypi=("split",))), "import split; print(split.KIND)") == "native"


def test_a_cpu_build_does_not_pass_for_the_release(index):
    index.wheel("torch", "2.0")
    index.wheel("torch", "2.0+cpu", uploaded=None)
    assert from_pypi(ensure_stack(spec("torch", "2.0"))) == {"torch": "2.0"}


def test_a_mirror_without_dates_serves_a_frozen_stack_only_on_request(index, monkeypatch):
    index.wheel("undated", "1.0", uploaded=None)
    with pytest.raises(MachineError, match=r"no upload dates.*LEAKBENCH_ALLOW_UNFROZEN=1"):
        ensure_stack(spec(pypi=("undated",)))
    monkeypatch.setenv("LEAKBENCH_ALLOW_UNFROZEN", "1")
    stack = ensure_stack(spec(pypi=("undated",)))
    assert from_pypi(stack) == {"undated": "1.0"}
    assert "not frozen" in stack.warnings[0]


def test_a_stack_frozen_at_today_is_not_kept_for_ever(monkeypatch):
    today = date(2026, 3, 10)
    monkeypatch.setattr(cache, "today", lambda: today)
    assert cache.generation(frozen=today) == "-2026-03-10", "more packages may come out before midnight"
    assert cache.generation(frozen=today - timedelta(days=1)) == ""


def test_newest_lasts_a_day_and_outlasts_the_network(index, dead_url, monkeypatch):
    def on_day(days):
        class Later(datetime):
            @classmethod
            def now(cls, zone):
                return start + timedelta(days)

        monkeypatch.setattr(cache, "datetime", Later)
        return ensure_stack(spec("floating", frozen=None), said.append).version_of("floating")

    start, said = datetime.now(), []
    index.wheel("floating", "1.0")
    assert on_day(0) == "1.0"
    index.wheel("floating", "2.0")
    assert (on_day(0), on_day(1)) == ("1.0", "2.0")
    monkeypatch.setenv("PIP_INDEX_URL", dead_url)
    assert on_day(2) == "2.0"
    assert "could not look for newer packages" in said[-1]
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    index.sdist("floating", "3.0", "raise SystemExit(1)")
    with pytest.raises(StackError, match="does not build"):  # a broken release is news, not an outage
        on_day(3)


@pytest.mark.full
def test_nights_do_not_fill_the_disk(index, monkeypatch, tmp_path):
    def on_day(days, *conda):
        for module in (cache, upkeep):
            monkeypatch.setattr(module, "today", lambda: date(2027, 1, 1) + timedelta(days))
        return ensure_stack(spec(frozen=None, conda=conda))

    def held(pattern):
        return len(list(store().glob(pattern)))

    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    pinned = ensure_stack(spec())
    first = on_day(0, "six")
    (store() / "stacks" / "killed-0123-2027-01-01").mkdir()
    second = on_day(1, "six")
    assert not first.python.exists()
    assert held("stacks/*") == 2
    assert held("conda/six-*") == 2
    assert evaluate(second, "import six; print(six.PY3)") == "True"
    on_day(1 + 7, "iniconfig")
    assert second.python.exists()
    on_day(1 + 8, "iniconfig")
    assert (held("stacks/*"), held("bases/*"), held("conda/six-*")) == (2, 2, 0)
    assert evaluate(pinned, "import json; print(json.dumps(1))") == "1"
    assert evaluate(on_day(10, "six"), "import six; print(six.PY3)") == "True"


def test_pypi_uses_condas_compiled_packages_and_never_replaces_them(index):
    index.wheel("psutil", "999")
    index.wheel("content", "1.0", requires=["psutil"])
    index.wheel("content", "2.0", requires=["psutil>=999"])
    stack = ensure_stack(spec("content", "1.0", conda=("psutil",)))
    assert from_pypi(stack) == {"content": "1.0"}
    assert evaluate(stack, "import psutil; print(psutil.__version__)") == stack.version_of("psutil")
    with pytest.raises(StackError, match="psutil>=999"):
        ensure_stack(spec("content", "2.0", conda=("psutil",)))


def test_a_wheel_cannot_bring_in_the_systems_cxx_runtime(index):
    index.wheel("early", "1.0")
    stack = ensure_stack(spec("early", "1.0", conda=("libstdcxx",)))
    loaded = evaluate(stack, "print(*(line for line in open('/proc/self/maps') if 'libstdc++' in line))")
    assert "libstdc++" in loaded
    assert "/usr/" not in loaded


def test_dependencies_can_be_left_out_and_apex_always_is(index):
    for name in ("apex", "spark", "wanted"):
        index.wheel(name, "1.0")
    index.wheel("needy", "1.0", requires=["apex", "spark", "wanted"])
    assert set(from_pypi(ensure_stack(spec("needy", "1.0", excludes=("spark",))))) == {"needy", "wanted"}
    assert set(from_pypi(ensure_stack(spec("needy", "1.0", dependencies=False)))) == {"needy"}


def test_a_replay_has_exactly_the_recorded_packages(index):
    index.wheel("moving", "1.0")
    index.wheel("replayed", "1.0", requires=["moving", "unwanted"], uploaded="2026-12-02")
    original = spec("replayed", "1.0", excludes=("unwanted",))
    recorded = ensure_stack(original)
    index.wheel("moving", "2.0")
    replayed = ensure_stack(exact_spec(original, recorded.packages))
    assert replayed.packages == recorded.packages
    assert replayed.python != recorded.python


def test_tools_add_only_what_the_stack_lacks(index):
    index.wheel("present", "1.0")
    stack = ensure_stack(spec("present", "1.0"))
    index.wheel("present", "2.0")
    index.wheel("profiler", "1.0", requires=["present"])
    folder = with_tools(stack, ["profiler"])
    assert (
        evaluate(stack, "import profiler, present; print(present.VERSION)", PYTHONPATH=str(folder)) == "1.0"
    )
    assert own_stack(stack.python).version_of("profiler") is None


def test_a_release_is_laid_over_a_users_interpreter(index):
    index.wheel("msgspec", "0.0.1", requires=["psutil"])
    mine = own_stack(Path(sys.executable))
    changed = own_stack(with_release(mine, Library(package="msgspec", version="0.0.1")))
    assert {(package.name, package.version) for package in set(changed.packages) - set(mine.packages)} == {
        ("msgspec", "0.0.1")
    }
    assert evaluate(changed, "import psutil, msgspec; print(msgspec.VERSION)") == "0.0.1"
    assert own_stack(Path(sys.executable)) == mine


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (spec("known", "9.9"), "the index has no known==9.9"),
        (spec("unheard", "1.0"), "the index has no unheard"),
        (spec(conda=("zlib=999",)), "conda-forge has no zlib"),
    ],
)
def test_a_failure_gives_a_short_reason_and_a_log(index, bad, reason):
    index.wheel("known", "1.0")
    with pytest.raises(StackError, match=reason) as failure:
        ensure_stack(bad)
    message, _, log = str(failure.value).partition(" Log: ")
    assert len(message) < 250
    assert Path(log).stat().st_size > 0


def test_conda_out_of_reach_is_the_machines_fault(dead_url, monkeypatch, tmp_path):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path))
    for name in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.setenv(name, dead_url)
    with pytest.raises(MachineError, match="cannot be reached"):
        ensure_stack(spec())


def test_compiling_in_a_path_with_a_space_is_refused_with_the_remedy(index):
    index.sdist("native", "1.0", "import os, subprocess; subprocess.run(os.environ['CC'])")
    with pytest.raises(MachineError, match="LEAKBENCH_CACHE to a folder without one"):
        ensure_stack(spec("native", "1.0"))


def test_a_full_disk_is_named(index):
    index.sdist("large", "1.0", "open('/dev/full', 'wb', 0).write(b'x')")
    with pytest.raises(MachineError, match="the disk is full"):
        ensure_stack(spec("large", "1.0"))


@pytest.mark.full
def test_an_sdist_is_compiled_by_conda_forge_for_each_prefix(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    for extra in ("zlib", "tqdm"):
        stack = ensure_stack(spec("lmdb", "1.0.0", conda=(extra,), pypi=("cffi",)))
        module = Path(evaluate(stack, "import lmdb.cpython as module; print(module.__file__)")).read_bytes()
        assert b"conda-forge gcc" in module
        assert f"{stack.env['CONDA_PREFIX']}/lib".encode() in module
