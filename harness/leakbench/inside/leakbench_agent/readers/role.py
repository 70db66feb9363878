"""What a process is to the job's framework, where only the process itself knows that."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _variables(module: str) -> dict[str, Any]:
    """Asking a lazy module for an attribute would import it."""
    found = sys.modules.get(module)
    return vars(found) if type(found) is type(sys) else {}


def read() -> str:
    """For example "rank 3" or "dask". Most processes have none."""
    world = _variables("torch.distributed.distributed_c10d").get("_world")
    group: Any = getattr(world, "__dict__", {}).get("_default_pg")
    if type(group).__name__ == "ProcessGroup":
        return f"rank {group.rank()}" if group.size() > 1 else ""
    process = _variables("multiprocessing.process").get("_current_process")
    if str(getattr(process, "__dict__", {}).get("_name")).startswith("Dask Worker"):
        return "dask"
    return ""
