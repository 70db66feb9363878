"""Decides where a census may make its copy of a process, and ends a copy that has become a danger.

Memory that runs out does not cost only the copy: Kubernetes ends every process of the container.
"""

from contextlib import suppress
from pathlib import Path

import psutil

from leakbench.measure import cgroups, procfs
from leakbench.measure.tree import Tree
from leakbench.model.series import Reading
from leakbench.units import MIB, format_bytes

_NAME = "leakbench-copy"  # leakbench_agent/process_copy.py gives it
# Network cards and other devices that read and write a process's memory directly.
_RDMA_DEVICES = ("/dev/infiniband/", "/dev/hfi1", "/dev/cxi", "/dev/vfio/")
# At worst a copy comes to own all of the process's pages. Beyond those it needs a margin: half of that is for
# its own tables, and half is for the job to grow meanwhile.
_MARGIN_SHARE, _LEAST_MARGIN_BYTES = 0.25, 64 * MIB
_FEWEST_FREE_TASKS = 16  # a job that starts a pool of workers must not find the last one taken
_STRICT_OVERCOMMIT = "2"

RDMA = (
    "it has memory registered for RDMA or another device, which a copy of the process could corrupt. To find "
    "the holder, run it without that device, for example on one node"
)
_FEW_TASKS = (
    "counting needs a copy of the process, and its control group allows hardly any more processes. Raise "
    "that limit to find the holder"
)


def has_rdma_memory(pid: int) -> bool:
    """A copy can move registered pages from under the device, and skips the fork hooks that guard them."""
    if procfs.pinned_bytes(pid):
        return True
    return any(path.startswith(_RDMA_DEVICES) for path in procfs.open_files(pid))


def spare_bytes(pid: int) -> int:
    """What can be allocated beside that process before it is ended, slowed down or refused memory."""
    free = cgroups.free_bytes(Path(f"/proc/{pid}/cgroup"), until_throttled=True)
    return min([psutil.virtual_memory().available, *free])


def margin_bytes(size_bytes: int) -> int:
    return max(_LEAST_MARGIN_BYTES, int(_MARGIN_SHARE * size_bytes))


def reason_not_to_copy(pid: int, size_bytes: int, free_bytes: int) -> str | None:
    """`size_bytes` is the process's anonymous memory."""
    if has_rdma_memory(pid):
        return RDMA
    if any(free < _FEWEST_FREE_TASKS for free in cgroups.free_tasks(Path(f"/proc/{pid}/cgroup"))):
        return _FEW_TASKS
    if size_bytes + margin_bytes(size_bytes) > free_bytes:
        return _no_room(size_bytes, free_bytes)
    if _overcommits_strictly():  # a copy is then charged for all that the process may write to
        writable_bytes, uncommitted_bytes = procfs.writable_bytes(pid), procfs.uncommitted_bytes()
        if writable_bytes + margin_bytes(writable_bytes) > uncommitted_bytes:
            return _no_room(writable_bytes, uncommitted_bytes)
    return None


def bytes_while_held(reading: Reading) -> int:
    """What a copy may come to own if the job stands still meanwhile: the pages of Python's objects.

    A twentieth is added for its page tables, and for the first pages of large objects.
    """
    size_bytes = reading.get("rss_anonymous", 0)
    return min(size_bytes, (reading.get("python_arenas") or size_bytes) + size_bytes // 20)


def _no_room(size_bytes: int, free_bytes: int) -> str:
    needed = format_bytes(size_bytes + margin_bytes(size_bytes))
    return (
        f"counting needs a copy of the process, which may take {needed}, and only {format_bytes(free_bytes)} "
        "is free. To find the holder, give the job more memory or a smaller input"
    )


def _overcommits_strictly() -> bool:
    with suppress(OSError):
        return Path("/proc/sys/vm/overcommit_memory").read_text().strip() == _STRICT_OVERCOMMIT
    return False


def is_a_copy(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).name() == _NAME
    return False


def copies_in(tree: Tree) -> list[psutil.Process]:
    copies = []
    for pid in filter(is_a_copy, tree.pids()):
        with suppress(psutil.Error):
            copies.append(psutil.Process(pid))
    return copies


def end_overdue(tree: Tree, patience_s: float) -> bool:
    """Ends each copy that has worked or hung for that long. Returns whether any other is still there.

    The time that a copy has waited for a core does not count, so a busy machine fails no census.
    """
    is_any_left = False
    for copy in copies_in(tree):
        waited_s = sum(procfs.waits_for_a_core_s(copy.pid).values())
        if procfs.age_s(copy.pid) - waited_s < patience_s:
            is_any_left = True
            continue
        with suppress(psutil.Error):
            copy.kill()
    return is_any_left
