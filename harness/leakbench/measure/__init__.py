"""Runs a workload in a fresh process, and records raw series for its whole tree.

A *tree* is the workload's process and all its descendants. An *agent* is the code from inside/ that runs in
each of its Python processes and answers requests. A *census* counts the containers in one process. The *hard
stops* are --timeout and --max-memory.

Nothing is imported here: `series` is read on any system, and the rest needs Linux.
"""
