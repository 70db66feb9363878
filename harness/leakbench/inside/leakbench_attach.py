"""The text that a running job is given. Its main thread calls `begin`, between two of its instructions.

The main thread only starts another, which loads the agent and then answers for it. A longer stay would hold
up the job, and would catch the exceptions of its signal handlers. It imports nothing before it knows that
it may, so annotations are strings here.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OUT_OF_REACH = (2**31 - 1,) * 3  # as thresholds of the collector
_FORK_PATIENCE_S = 10
# Each file that an import reads gives the GIL away. A busy job would keep it for 5 ms each time.
_LOADING_INTERVAL_S = 0.0002
# What the agent imports, itself or through other modules, that is not built into every Python.
_STANDARD_MODULES = (
    "bisect collections contextlib copyreg ctypes dis enum functools heapq importlib keyword linecache "
    "opcode operator re reprlib struct sysconfig threading token tokenize traceback types typing warnings"
)


def _unpatched(module_name: str, name: str) -> "Any":
    """gevent and eventlet replace these, and each keeps the real ones in a place of its own."""
    saved_by_gevent = getattr(sys.modules.get("gevent.monkey"), "saved", {}).get(module_name, {})
    if name in saved_by_gevent:
        return saved_by_gevent[name]
    return getattr(sys.modules.get("__original_module_" + module_name) or __import__(module_name), name)


def begin(ticket: str, address: str, agent_folder: str) -> None:
    """Removes the file `ticket` when it runs. If it then fails, it says why in a file beside that."""
    try:
        sys.modules["posix"].unlink(ticket)
    except OSError:  # leakbench has left, or this is a fork that inherited the call
        return
    # Python's import machinery cannot be entered from within itself. leakbench asks again.
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename in (
        begin.__code__.co_filename,
        "<string>",
        ticket + ".py",
    ):
        frame = frame.f_back
    if frame.f_code.co_filename.startswith("<frozen importlib"):
        return
    try:
        watcher = getattr(sys.modules.get("leakbench_agent"), "watcher", None)
        if watcher == address:  # it is still loading
            return
        if watcher or "leakbench_agent.server" in sys.modules:
            raise RuntimeError("another leakbench is watching it already")
        _start_loading(ticket, address, agent_folder)
    except Exception as error:
        _say_why(ticket, error)


def _start_loading(ticket: str, address: str, agent_folder: str) -> None:
    import gc
    from itertools import chain, starmap

    # Before Python 3.13, the first thread to import this is taken for the main one.
    if "threading" not in sys.modules and sys.version_info < (3, 13):
        _refuse_hidden_modules()
        import threading  # noqa: F401

    # The package is made here, so that the job's path stays as it is and a second call finds it at once.
    package: Any = type(sys)("leakbench_agent")
    package.watcher, package.__path__ = address, [agent_folder]
    package.OUR_FOLDER = agent_folder.rpartition("/")[0] + "/"

    loading = _unpatched("_thread", "allocate_lock")()
    loading.acquire()
    main_thread = _unpatched("_thread", "get_ident")()
    jobs_thresholds = [gc.get_threshold()]  # the agent keeps the latest in this list
    owed_releases: list[tuple[()]] = [()]

    def wait_for_the_load() -> None:
        """A fork must not inherit half an import."""
        if loading.acquire(True, _FORK_PATIENCE_S):
            loading.release()

    def has_loaded() -> None:
        owed_releases.clear()
        loading.release()

    def run() -> None:
        try:
            _load().stay(address, main_thread, jobs_thresholds, has_loaded, _forget_the_agent)
        except BaseException as error:
            _forget_the_agent()
            _say_why(ticket, error)

    sys.modules["posix"].register_at_fork(before=wait_for_the_load)
    # No collection may run on the new thread, not even after its last instruction: see quiet.py.
    calls = chain(
        starmap(run, [()]),
        starmap(gc.set_threshold, jobs_thresholds),
        starmap(loading.release, owed_releases),
    )
    _forget_the_agent()  # `leakbench.holders` loads a part of it
    sys.modules["leakbench_agent"] = package
    gc.set_threshold(*_OUT_OF_REACH)
    try:
        _unpatched("_thread", "start_new_thread")(list, (calls,))
    except BaseException:
        gc.set_threshold(*jobs_thresholds[0])
        loading.release()
        _forget_the_agent()
        raise


def _refuse_hidden_modules() -> None:
    """A file of the job's that is named like one of Python's would be run in its place."""
    finder = sys.modules["_frozen_importlib_external"].PathFinder
    standard_folder = str(sys.modules["os"].__file__).rpartition("/")[0]
    for name in _STANDARD_MODULES.split():
        spec = None if name in sys.modules else finder.find_spec(name)
        if spec and spec.origin and not spec.origin.startswith(standard_folder):
            raise ImportError(f"the job's own module {name} hides the standard one, which the agent needs")


def _load() -> "Any":
    jobs_interval_s = sys.getswitchinterval()
    sys.setswitchinterval(_LOADING_INTERVAL_S)
    try:
        _refuse_hidden_modules()
        from leakbench_agent import signals, unpatched

        signals.block_signals()
        for name, module_name in unpatched.MODULES.items():
            setattr(unpatched, name, _unpatched(module_name, name))
        from leakbench_agent import visit

        return visit
    finally:
        sys.setswitchinterval(jobs_interval_s + 1e-7)  # Python cuts it down to whole microseconds


def _forget_the_agent() -> None:
    """So that it can be loaded again, even from another release."""
    for name in list(sys.modules):
        if name.partition(".")[0] == "leakbench_agent":
            sys.modules.pop(name, None)
    for folder in list(sys.path_importer_cache):
        if "/leakbench_agent" in str(folder):
            sys.path_importer_cache.pop(folder, None)


def _say_why(ticket: str, error: BaseException) -> None:
    try:
        with open(ticket + ".failed", "w", encoding="utf-8", errors="replace") as file:
            file.write(str(error) or type(error).__name__)
    except OSError:  # leakbench has left
        pass
