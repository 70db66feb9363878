"""The containers and functions of Python's whose purpose is to keep what they are given.

Growth in one of them is excused if it is the test that fills it. Nothing else is excused for its name.
"""

from typing import NamedTuple

from leakbench.results.sweeps import Keeper


class KeptByDesign(NamedTuple):
    reason: str
    package: str = ""  # as a holder states it. Modules that are built into the interpreter have "Python"
    containers: tuple[str, ...] = ()  # the attributes of that package's modules and objects
    # For what is kept where no count can see it: each function as it is called, and as it is traced.
    calls: tuple[str, ...] = ()
    functions: tuple[tuple[str, str], ...] = ()  # its file, which is empty for native code, and its name
    keeper: Keeper = Keeper.REGISTRY
    filled_by_anyone: bool = False  # it is the test's even if a library fills it


_MOCK_RECORDS = (
    "call_args_list",
    "_mock_call_args_list",
    "mock_calls",
    "_mock_mock_calls",
    "method_calls",
    "_mock_await_args_list",
)

KEPT_BY_DESIGN = (
    KeptByDesign(
        "atexit keeps each callback until the process ends",
        calls=("atexit.register",),
        functions=(("", "atexit_register"),),
    ),
    KeptByDesign(
        "a fork's hooks cannot be removed",
        calls=("os.register_at_fork",),
        functions=(("", "os_register_at_fork"), ("", "os_register_at_fork_impl")),
    ),
    KeptByDesign(
        "an audit hook cannot be removed",
        calls=("sys.addaudithook",),
        functions=(("", "sys_addaudithook"), ("", "sys_addaudithook_impl")),
    ),
    KeptByDesign(
        "codecs keeps each search function",
        calls=("codecs.register",),
        functions=(("", "PyCodec_Register"),),
    ),
    KeptByDesign(
        "an abstract base class remembers its virtual subclasses",
        functions=(("abc.py", "register"), ("<frozen abc>", "register")),
    ),
    KeptByDesign(
        "a generic function keeps each implementation, and its class",
        containers=("registry",),
        functions=(("functools.py", "register"),),
    ),
    KeptByDesign(
        "logging keeps each logger, and a logger its handlers and filters",
        package="logging",
        containers=("loggerDict", "loggerMap", "handlers", "filters", "_handlerList"),
    ),
    KeptByDesign("pickle keeps each class's reducer", package="copyreg", containers=("dispatch_table",)),
    KeptByDesign(
        "the import system keeps each module, finder and folder",
        package="Python",
        containers=("modules", "path", "meta_path", "path_hooks", "path_importer_cache"),
    ),
    KeptByDesign("the collector keeps its callbacks", package="Python", containers=("callbacks",)),
    KeptByDesign(
        "a mock records each call for the test's assertions",
        package="unittest",
        containers=_MOCK_RECORDS,
        keeper=Keeper.TEST,
        filled_by_anyone=True,
    ),
    KeptByDesign(
        "a mock of the backport from PyPI does the same",
        package="mock",
        containers=_MOCK_RECORDS,
        keeper=Keeper.TEST,
        filled_by_anyone=True,
    ),
)
