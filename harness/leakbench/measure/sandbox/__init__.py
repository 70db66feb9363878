"""Keeps an altered copy of a workload from changing anything outside its own run.

Landlock lets the run write only in its scratch folder and in /dev/shm. A seccomp filter holds every call that
names a file, an address or a process until the *referee*, which runs in the keeper, has looked at it. That
covers what Landlock misses, in the same way on every kernel. It also shows each refusal to leakbench, even if
the workload swallows the error.

This guards against accidents. Hostile code could change a call's arguments after the referee has read them.
"""
