"""Tells the blocks that Python objects keep from those that only native code keeps. No I/O.

The traced blocks are new, and everything else is old. Python keeps a block if an old Python object leads to
it through new blocks. An old object that merely points to native data does not count: a C++ container that
grows inside one extension object is kept by native code.
"""

from dataclasses import dataclass

import numpy as np

from leakbench.attribution.pointers import OUTSIDE, Flags, Pointers, Ranges, Words


@dataclass(frozen=True)
class PythonMemory:
    """What the traced process says of its objects."""

    referents: Words  # the new objects that old ones refer to
    objects: Ranges  # the old objects themselves
    buffers: Ranges  # the contents of old arrays, where Python code can store objects and addresses


def keepers(
    blocks: Ranges, from_python: Flags, pointers: Pointers, python: PythonMemory
) -> tuple[Flags, Flags]:
    """For each block, whether Python keeps it, and whether only native code does. It can be neither.

    `from_python` says of each block whether Python's own allocator handed it out.
    """
    in_an_old_object = python.objects.contain(pointers.places) & from_python[pointers.targets]
    in_an_old_array = python.buffers.contain(pointers.places)
    first_blocks = np.concatenate(
        [
            blocks.number_of(python.referents),
            blocks.number_of(python.buffers.starts),  # an array that was resized
            pointers.targets[in_an_old_object | in_an_old_array],
        ]
    )
    is_kept = ~pointers.lost()
    by_python = is_kept & pointers.reached_from(first_blocks[first_blocks != OUTSIDE])
    # The collector cannot see into every container, so an object with no known owner proves nothing.
    by_some_object = pointers.reached_from(np.flatnonzero(is_kept & from_python))
    return by_python, is_kept & ~by_python & ~by_some_object
