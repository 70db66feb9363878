"""Prepares every Python process of the measured tree, spawned workers included, and starts its agent."""

import os
import sys


def _prefer_the_build() -> None:
    if os.environ.get("LEAKBENCH_BUILT_MODULES"):
        from leakbench_agent import built

        built.install()


def _is_a_subinterpreter() -> bool:
    """Each one runs this file again. A second agent would take the place of the process's own."""
    import _thread

    if hasattr(_thread, "_is_main_interpreter"):  # from Python 3.12
        return not _thread._is_main_interpreter()
    try:
        import ctypes

        python = ctypes.PyDLL(None)
        python.PyInterpreterState_Head.restype = python.PyInterpreterState_Main.restype = ctypes.c_void_p
    except (ImportError, AttributeError):
        return False
    return bool(python.PyInterpreterState_Head() != python.PyInterpreterState_Main())


def _start_agent() -> None:
    if "LEAKBENCH_SHM_LOG" in os.environ:
        from leakbench_agent import shm_log

        shm_log.install()
    if "LEAKBENCH_AGENT" not in os.environ or _is_a_subinterpreter():
        return
    try:
        from leakbench_agent import server
    except ImportError:  # built without ctypes: /proc still shows the process
        return
    from leakbench_agent import namespaces, quiet, thread

    if not server.COLLECTS:
        quiet.install()
    namespaces.install()
    if "LEAKBENCH_TRACE" in os.environ:
        from leakbench_agent.trace import stepped

        server.REQUESTS.update(stepped.install(os.environ["LEAKBENCH_TRACE"] or None))
    elif "LEAKBENCH_EXPLAINS" in os.environ:
        from leakbench_agent import watching

        server.REQUESTS.update(watching.install())
    thread.follow_forks()
    # The driver answers from its main thread, between steps.
    if os.environ.pop("LEAKBENCH_DRIVER", None) is None:
        thread.start()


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


if sys.hexversion >= 0x03070000:
    _prefer_the_build()
    _start_agent()
_run_shadowed()
