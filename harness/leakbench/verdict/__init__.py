"""Judges series, with no I/O. docs/architecture.md follows a series through it.

The words used throughout this package:

- A *reading* is one process's counters at one moment. A *view* is every process's reading at one step.
- A *live* reading is taken after collecting garbage and trimming allocators. A *seen* one is taken before.
- A *signal* is a quantity worked out from a reading, such as the heap in use or the number of threads.
- A *track* is one signal in one process, over the run. The *window* is the part of it that is judged.
- A *subject* is a process, or several that are judged as one. The *books* hold all tracks and containers.
- The *remainder* is the anonymous memory that no pool accounts for.
- A *pool* is an allocator whose memory leakbench can count. model/pools.py lists them.
- A *census* counts the entries of the Python containers in a process.
- An *amount* is growth that is not a leak, such as a full cache or garbage awaiting collection.
- A *life* is the time from the start of one process of a watched job to its end.
"""
