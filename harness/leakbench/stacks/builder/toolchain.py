"""Tells a tool that the machine lacks from code that does not compile. The first would fail every commit."""

import re
import shutil
from collections.abc import Mapping

from leakbench.errors import MachineError
from leakbench.stacks.builder.stand_in import NO_COMPILER

_C_COMPILERS = ("cc", "gcc", "clang")
_LACKS_COMPILER = re.compile(
    rf"{NO_COMPILER}|Unknown compiler\(s\)|No CMAKE_(?:C|CXX)_COMPILER could be found"
    r"|command '\S*(?:cc|\+\+|clang)' failed: No such file|No such file or directory: '\S*(?:cc|\+\+|clang)'"
)
_LACKS_HEADERS = re.compile(r"\bPython\.h: No such file|'Python\.h' file not found")
_LACKS_RUST = re.compile(r"can't find Rust compiler|Cargo, the Rust package manager, is not installed")
_USE_A_STACK = "Or measure in a stack, which gets them from conda-forge, in place of your own interpreter."


def system_has_compiler(env: Mapping[str, str]) -> bool:
    commands = env.get("CC", "").split()[:1] or _C_COMPILERS
    return any(shutil.which(command, path=env["PATH"]) for command in commands)


def check_tools(output: str, is_in_stack: bool) -> None:
    """`output` is that of a build which failed, or which left an extension out."""
    if _LACKS_RUST.search(output):
        raise MachineError("it needs a Rust compiler. Install one, or add rust to the case's `conda` list.")
    if is_in_stack:
        return
    if _LACKS_COMPILER.search(output):
        raise MachineError(
            "it needs a C or C++ compiler, and none was found. Install one, as with `apt install "
            f"build-essential`, and check that CC and CXX name no other. {_USE_A_STACK}"
        )
    if _LACKS_HEADERS.search(output):
        raise MachineError(
            "your interpreter lacks Python's headers. Install them, as with `apt install python3-dev`. "
            f"{_USE_A_STACK}"
        )
