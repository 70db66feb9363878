"""The size of a process as one number, for deciding when to look at it. Verdicts use finer signals."""

from leakbench.model.pools import live_bytes
from leakbench.model.series import Reading
from leakbench.units import MIB

# A leaked thread or descriptor has no size of its own. It is given one that stands out from noise.
_HANDLE_BYTES = MIB


def has_unsized_objects(reading: Reading) -> bool:
    """With mimalloc, as in every free-threaded Python, objects of any size are in no counter of bytes."""
    return "python_blocks" in reading and "python" not in reading


def size_of(reading: Reading) -> int:
    """One number that rises with any kind of leak."""
    handles = reading.get("threads", 0) + reading.get("descriptors", 0)
    is_counted = "heap" in reading and not has_unsized_objects(reading)
    memory = live_bytes(reading) if is_counted else reading.get("rss_anonymous", 0)
    return memory + reading.get("shared_memory", 0) + reading.get("cuda_driver", 0) + handles * _HANDLE_BYTES
