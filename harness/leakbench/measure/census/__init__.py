"""Has the processes count their containers. `schedule` says when, and `ledger` keeps the counts.

`paused` takes a census of a workload between two steps, and watch/counting.py takes one of a running job.
"""
