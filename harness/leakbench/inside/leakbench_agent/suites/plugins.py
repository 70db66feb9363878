"""Keeps pytest and its plugins from disturbing the repeats, and the repeats from touching their files.

A plugin that is not named here runs as usual, but is never told of a test's result or of the session's end.
"""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OVERRULED_OPTIONS: dict[str, object] = {
    # These would hand the tests to other processes.
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    # These would stop early, or wait for a person.
    "maxfail": 0,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "setuponly": False,
    "usepdb": False,
    "trace": False,
    # These would write, empty or send something that belongs to the user's own run.
    "basetemp": None,
    "cacheclear": False,
    "debug": None,
    "log_file": os.devnull,  # None would leave the choice to the configuration file
    "pastebin": None,
    "xmlpath": None,
    "report_log": None,  # pytest-reportlog
    "htmlpath": None,  # pytest-html
    "json_report": False,  # pytest-json-report
    "allure_report_dir": None,  # allure-pytest
    # These would measure each run, and keep the figures.
    "benchmark_disable": True,  # pytest-benchmark
    "benchmark_enable": False,
    "benchmark_only": False,
    "memray": False,  # pytest-memray
    # These only cost time.
    "verbose": 0,
    "tbstyle": "line",
    "setupshow": False,
}

# It would start a server, or call the xdist controller, as soon as it is configured.
_OFF_FROM_THE_START = ("pytest_rerunfailures",)
_OFF_AFTER_COLLECTION = (
    "pytest_timeout",  # a repeat can be slow, as when it is traced. leakbench has its own limit
    "_pytest.faulthandler",  # the same, for `faulthandler_timeout`. A crash is still reported
    "pytest_forked",  # a leak would end with the fork
    "_hypothesis_pytestplugin",  # it only adds health checks and statistics
)


class _SwitchedOff:
    """Takes a plugin's place, and has no hooks."""


def switch_off_coverage_plugin(early_config: Any) -> None:
    """pytest-cov erases its data files and starts to measure before the options are fully parsed."""
    if hasattr(early_config.known_args_namespace, "cov_source"):
        early_config.known_args_namespace.cov_source = []


def before_configuration(config: Any) -> None:
    options = vars(config.option)
    for name, value in _OVERRULED_OPTIONS.items():
        if name in options:
            options[name] = value
    if _switch_off(config, _OFF_FROM_THE_START):
        config.addinivalue_line("markers", "flaky: run the test again if it fails")
    _keep_cache_in_memory()
    worker_file = os.environ.pop("LEAKBENCH_WORKERINPUT", None)
    if worker_file:  # these two attributes are what makes a process an xdist worker
        with open(worker_file, "rb") as file:
            config.workerinput = marshal.load(file)
        config.workeroutput = {}


def after_collection(config: Any) -> None:
    _switch_off(config, _OFF_AFTER_COLLECTION)
    _stop_coverage()
    snapshots = getattr(config, "_syrupy", None)
    if snapshots:  # under --snapshot-update an assertion still passes, but what it queues is never written
        snapshots.flush_snapshot_write_queue = lambda: None
        snapshots._flush_snapshot_write_queue_key = lambda key: None
        unqueued = getattr(sys.modules.get("syrupy.extensions.base"), "SnapshotFossilizer", None)
        if unqueued:  # syrupy 3 has no queue
            unqueued.write_snapshot = lambda *arguments, **keywords: None


def before_early_end(config: Any) -> None:
    """For a session that ends in the usual way, which happens only after an error."""
    config.option.update_snapshots = False  # or syrupy would delete those that it takes for unused


def forget_run(config: Any) -> None:
    del config.hook.pytest_warning_recorded._call_history[:]
    getattr(config.pluginmanager.get_plugin("terminalreporter"), "stats", {}).clear()
    snapshots = getattr(config, "_syrupy", None)
    if snapshots:
        snapshots._assertions.clear()
        getattr(snapshots, "_queued_snapshot_writes", {}).clear()


def forget_ports(fixture: Any) -> None:
    """The session's port factories of pytest-asyncio and anyio remember every port that they gave out."""
    if not (fixture.argname.endswith("_port_factory") and fixture.cached_result):
        return
    factory = fixture.cached_result[0]
    if fixture.func.__module__ == "anyio.pytest_plugin":
        getattr(factory, "_generated", set()).clear()
    elif fixture.func.__module__ == "pytest_asyncio.plugin":
        for cell in getattr(factory, "__closure__", None) or ():
            if isinstance(cell.cell_contents, set):
                cell.cell_contents.clear()


def reruns_of(item: Any) -> int | None:
    """How often pytest-rerunfailures would run this test again. None if it would leave the test alone."""
    plugin = sys.modules.get("pytest_rerunfailures")
    if plugin is None or not hasattr(item.config.option, "reruns"):
        return None
    count: int | None = plugin.get_reruns_count(item)
    return count


def _switch_off(config: Any, modules: tuple[str, ...]) -> bool:
    """Says whether any was on. Its options and fixtures stay, and so does its name, for `has_plugin`."""
    manager, was_on = config.pluginmanager, False
    for name, plugin in manager.list_name_plugin():
        if getattr(plugin, "__name__", None) in modules:
            manager.unregister(plugin)
            manager.register(_SwitchedOff(), name)
            was_on = True
    return was_on


def _keep_cache_in_memory() -> None:
    """`config.cache` still gives what earlier pytest runs have stored, but stores nothing on disk."""
    import json

    from _pytest.cacheprovider import Cache

    stored: dict[str, str] = {}
    get_from_disk = Cache.get

    def set_value(cache: Cache, key: str, value: object) -> None:
        stored[key] = json.dumps(value)

    def get_value(cache: Cache, key: str, default: object) -> object:
        return json.loads(stored[key]) if key in stored else get_from_disk(cache, key, default)

    setattr(Cache, "set", set_value)  # noqa: B010
    setattr(Cache, "get", get_value)  # noqa: B010


def _stop_coverage() -> None:
    """For coverage.py that a conftest.py or a variable has started. It keeps a tracer for every thread."""
    for name in ("COV_CORE_SOURCE", "COVERAGE_PROCESS_START", "COVERAGE_PROCESS_CONFIG"):
        os.environ.pop(name, None)
    current = getattr(getattr(sys.modules.get("coverage"), "Coverage", None), "current", None)
    measurement = current() if current else None
    if measurement:
        measurement.stop()
        measurement.save = lambda: None


def installed() -> list[str]:
    """The top-level import names of pytest, and of every distribution with a `pytest11` entry point."""
    from importlib import import_module

    # On Python 3.7, pytest itself depends on the backport.
    metadata = import_module("importlib.metadata" if sys.hexversion >= 0x03080000 else "importlib_metadata")
    names = {"_pytest", "pluggy", "pytest"}
    for distribution in metadata.distributions():
        entries = [entry.value for entry in distribution.entry_points if entry.group == "pytest11"]
        if not entries:
            continue
        # The entry point itself is all that there is to go by in an editable install.
        names.update(entry.partition(":")[0].partition(".")[0].strip() for entry in entries)
        names.update((distribution.read_text("top_level.txt") or "").split())
        for line in (distribution.read_text("RECORD") or "").splitlines():
            path = line.partition(",")[0]
            if path.endswith((".py", ".so")):
                names.add(path.partition("/")[0].partition(".")[0])
    names -= {"test", "tests"}  # some plugins ship theirs by accident, and the user's have the same name
    return sorted(name for name in names if name.isidentifier() and not name.startswith("__"))
