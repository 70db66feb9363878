import sys
import venv
from pathlib import Path

import pytest

from leakbench.attribution import Plan, attribute, culprit, proof
from leakbench.catalog import StackSpec, function_target
from leakbench.runner import Settings, launch_of
from leakbench.stacks import StackError, ensure_stack, own_stack
from leakbench.wording import silent

pytestmark = pytest.mark.stack  # memray comes from the index


@pytest.fixture(scope="module")
def stack():
    return own_stack(Path(sys.executable))


def traced(function, stack, steps=400, file="culprits.py", **plan):
    target = function_target(f"{Path(__file__).with_name(file)}:{function}")
    plan.setdefault("exact", file == "reusers.py")  # it takes as long again
    return attribute(
        launch_of(target, stack, Settings(timeout_s=120)), stack, Plan(steps=steps, **plan), silent
    )


def test_only_the_leak_is_blamed_among_caches_garbage_and_one_off_allocations(stack):
    found = traced("among_innocents", stack, bytes_per_step=3008)

    [site] = found.sites
    assert (site.python[0].function, site.python[0].code) == ("lose_heap", "libc.malloc(3000)  # guilty")
    assert [frame.file for frame in site.python] == ["culprits.py"] * 2
    assert (site.process, site.bytes_per_step) == ("main", 3000)
    assert any("ffi_call" in frame.function for frame in site.native)
    assert (found.tool, found.steps, found.notes) == ("memray", (200, 400), ())
    assert found.threads == found.descriptors == found.processes == ()


def test_a_workload_may_use_memray_itself(stack, tmp_path):
    file = tmp_path / "job.py"
    file.write_text(
        "from memray import Metadata, __version__\nkept = []\ndef step(): kept.append(bytes(3000))"
    )
    launch = launch_of(function_target(f"{file}:step"), stack, Settings(timeout_s=120))

    found = attribute(launch, stack, Plan(steps=200, exact=False), silent)

    assert found.tool == "memray", found.notes
    assert found.sites[0].python[0].line == 3


def test_small_python_objects(stack):
    site = traced("keep_small_object", stack).sites[0]

    assert site.python[0].code.endswith("# guilty")
    assert site.bytes_per_step == pytest.approx(16, abs=1)


@pytest.mark.parametrize("function", ["forked", "spawned"])
def test_workers(stack, function):
    found = traced(function, stack, small_objects=False)

    [site] = found.sites
    assert (site.process, site.python[0].function, site.bytes_per_step) == ("workers", "lose_heap", 3000)


def test_workers_that_come_and_go_neither_spoil_the_capture_nor_are_blamed(stack):
    found = traced("forks_each_step", stack, steps=80)

    assert (found.tool, found.notes) == ("memray", ())
    assert [(site.process, site.python[0].function) for site in found.sites] == [("main", "lose_heap")]


def test_threads_and_descriptors(stack):
    found = traced("handles", stack, steps=40)

    [threads], [descriptors] = found.threads, found.descriptors
    assert threads.per_step == descriptors.per_step == 1
    assert culprit(threads.started).code.endswith("# guilty")
    assert culprit(threads.blocked).code.endswith("# blocked")
    assert descriptors.name.endswith("*/rows.csv")


def test_child_processes(stack):
    [children] = traced("children", stack, steps=16, allocations=False).processes

    assert (children.name, children.per_step) == ("sleep", 1)
    assert culprit(children.started).code.endswith("# guilty")


def test_tracemalloc_stands_in_where_memray_cannot_be_had(tmp_path, monkeypatch):
    def no_index(*args):
        raise StackError("The index cannot be reached.")

    monkeypatch.setattr("leakbench.attribution.trace.with_tools", no_index)
    venv.create(tmp_path / "bare env", symlinks=True)

    found = traced("keep_small_object", own_stack(tmp_path / "bare env/bin/python"))

    assert found.tool == "tracemalloc"
    assert found.sites[0].python[0].code.endswith("# guilty")
    assert "The index cannot be reached." in found.notes[0]
    assert "no native frames" in found.notes[0]


def test_tracemalloc_stands_in_where_memray_crashes(stack):
    found = traced("dies_under_memray", stack)

    assert found.tool == "tracemalloc"
    assert found.sites[0].python[0].function == ""
    assert "SIGABRT" in found.notes[0]


def test_a_failure_is_a_note(stack):
    found = traced("always_fails", stack)

    assert found.sites == ()
    assert "ValueError (at culprits.py:101): no data" in found.notes[0]


def test_a_search_for_pointers_that_fails_is_a_note(stack, monkeypatch):
    def forbidden(pid):
        raise PermissionError

    monkeypatch.setattr(proof, "read_memory", forbidden)

    found = traced("each_kind", stack, steps=40, file="reusers.py", proof=True, exact=False)

    assert found.sites
    assert not any(site.lost for site in found.sites)
    assert any("not known whether the memory is lost" in note for note in found.notes)


def test_python_3_7_with_nothing_installed_into_it():
    stack = ensure_stack(StackSpec(python="3.7"))

    found = traced("forked", stack)

    assert (found.tool, found.sites[0].python[0].function) == ("memray", "lose_heap")
    assert own_stack(stack.python).version_of("memray") is None


def test_a_lost_object_is_charged_to_its_maker_and_not_to_its_blocks_last_user(stack):
    found = traced("each_kind", stack, steps=40, file="reusers.py", proof=True, bytes_per_step=300)

    makers = sorted(site.python[0].function for site in found.sites if site.lost)
    assert makers == ["lose_dict", "lose_float", "lose_list", "lose_tuple"]


@pytest.mark.full
def test_a_workers_free_lists_are_kept_empty_too(stack):
    found = traced("in_worker", stack, steps=40, file="reusers.py", proof=True, bytes_per_step=300)

    assert [site.python[0].function for site in found.sites] == ["lose_dict"]


@pytest.mark.full
def test_a_small_lost_object_is_blamed_for_what_it_takes_along(stack):
    owner, payload = traced("lose_owner", stack, steps=40, file="reusers.py", proof=True).sites

    assert owner.python[0].function == "lose_owner"
    assert owner.costs_bytes_per_step == pytest.approx(payload.bytes_per_step, rel=0.2)
    assert payload.carried
