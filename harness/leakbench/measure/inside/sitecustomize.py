"""Starts the probe in every Python process of the measured tree, spawned workers included."""

import os
import sys


def _start_probe() -> None:
    if sys.hexversion < 0x03070000:
        return
    if "LEAKBENCH_CLAIMS" in os.environ:
        import leakbench_claims

        leakbench_claims.install()
    if "LEAKBENCH_PROBE" not in os.environ:
        return
    try:
        import leakbench_probe
    except ImportError:  # built without ctypes: /proc still shows the process
        return
    leakbench_probe.follow_forks()
    # The driver answers from its main thread, between steps.
    if os.environ.pop("LEAKBENCH_DRIVER", None) is None:
        leakbench_probe.start_responder()


def _run_shadowed() -> None:
    """Runs the sitecustomize that this one hides, if there is one, and leaves sys.path as it was."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_start_probe()
_run_shadowed()
