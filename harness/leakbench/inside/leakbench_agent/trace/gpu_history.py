"""The lines that allocate GPU memory, from PyTorch's own memory history. No tracer of malloc sees them."""

from __future__ import annotations

import sys
import time

from leakbench_agent.readers.allocators import cuda_has_started

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Tuple

    Stack = Tuple[Tuple[str, str, int], ...]
    Block = Tuple[int, Stack]  # its address, and where it was allocated

DEPTH = 128
_GLANCE_SHARE = 0.05  # of a running job's time: a snapshot lists every block


class History:
    """It does nothing until the workload itself has initialised CUDA."""

    def __init__(self) -> None:
        self.failure = ""  # as under the cudaMallocAsync backend, which keeps no history
        self._memory: Any = None
        self._is_ours = False
        self._next_glance_s = 0.0
        self._marks: list[dict[Stack, int]] = []
        self._survivors: dict[Block, tuple[float, int]] = {}  # since when each has been seen, and its size

    def begin(self) -> None:
        cuda = sys.modules.get("torch.cuda")
        if self._memory or self.failure or not (cuda and cuda_has_started(cuda)):
            return
        try:
            # A history that the workload has switched on stays as it is.
            self._is_ours = not getattr(sys.modules["torch"]._C, "_cuda_isHistoryEnabled", bool)()
            if self._is_ours:
                cuda.memory._record_memory_history("state", context="state", stacks="python")
            self._memory = cuda.memory
        except Exception as error:
            self.failure = str(error).partition(". ")[0][:200]

    def mark(self) -> None:
        """For a workload that stands still between two steps."""
        sizes: dict[Stack, int] = {}
        for (_, stack), size in self._blocks().items():
            sizes[stack] = sizes.get(stack, 0) + size
        self._marks.append(sizes)

    def sites(self) -> list[dict[str, Any]]:
        return [
            {
                "python": stack,
                "native": [],
                "sizes": [mark.get(stack, 0) for mark in self._marks],
                "gpu": True,
            }
            for stack in set().union(*self._marks)
        ]

    def glance(self) -> None:
        """Notes the blocks of a running job. Temporary ones drop out when a later call does not see them."""
        now_s, earlier = time.time(), self._survivors
        if now_s >= self._next_glance_s:
            blocks = self._blocks().items()
            self._survivors = {block: earlier.get(block, (1000 * now_s, size)) for block, size in blocks}
            self._next_glance_s = now_s + (time.time() - now_s) / _GLANCE_SHARE

    def survivors(self) -> list[tuple[Stack, float, int]]:
        return [(stack, since_ms, size) for (_, stack), (since_ms, size) in self._survivors.items()]

    def end(self) -> None:
        memory, self._memory = self._memory, None
        if memory and self._is_ours:
            memory._record_memory_history(None)

    def _blocks(self) -> dict[Block, int]:
        """The sizes of the blocks in use. A block older than the history has no frames, and is left out."""
        if not self._memory:
            return {}
        found = {}
        stacks: dict[Stack, Stack] = {}  # so that equal ones are kept once
        for segment in self._memory._snapshot()["segments"]:
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] == "active_allocated" and block.get("frames"):
                    frames = [frame for frame in block["frames"] if frame["filename"].endswith((".py", ">"))]
                    stack = tuple(
                        (frame["name"], frame["filename"], frame["line"]) for frame in frames[:DEPTH]
                    )
                    found[address, stacks.setdefault(stack, stack)] = block["size"]
                address += block["size"]
        return found
