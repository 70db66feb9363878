"""Byte-compiles a folder. Each distinct source is compiled once, and hard-linked into every stack.

Compiling torch takes half a minute and 70 MB, which a new release of a small library should not cost.
"""

import hashlib
import os
import py_compile
import shutil
import struct
import sys
import warnings
from importlib.util import MAGIC_NUMBER, cache_from_source


def compile_folder(folder: str, shared: str) -> None:
    os.makedirs(shared, exist_ok=True)
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in ("test", "tests", "__pycache__")]
        for source in (os.path.join(parent, name) for name in files if name.endswith(".py")):
            if os.path.isfile(source) and not reuse_bytecode(source):
                link_bytecode(source, shared)


def reuse_bytecode(source: str) -> bool:
    """Makes the bytecode that came with a package valid, if it can be. Otherwise removes it.

    Unpacking a conda package can round a file's time up by a second, and Python then ignores its bytecode.
    """
    target = cache_from_source(source)
    if not os.path.exists(target):
        return False
    with open(target, "rb") as file:
        by_hash, time_s, size = struct.unpack("<4xIII", file.read(16).ljust(16, b"\0"))
    now = os.stat(source)
    if by_hash:
        return True
    if size == now.st_size and abs(now.st_mtime - time_s) <= 2:
        os.utime(source, (now.st_atime, time_s))
        return True
    os.unlink(target)
    return False


def link_bytecode(source: str, shared: str) -> None:
    with open(source, "rb") as file:
        compiled = os.path.join(shared, hashlib.sha256(MAGIC_NUMBER + file.read()).hexdigest())
    if not os.path.exists(compiled):
        by_content = py_compile.PycInvalidationMode.CHECKED_HASH
        try:
            py_compile.compile(source, compiled, doraise=True, invalidation_mode=by_content)
        except py_compile.PyCompileError:  # a template, or code for another Python
            return
    target = cache_from_source(source)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.link(compiled, target)
    except OSError:  # a file system without hard links, or with a limit on them
        shutil.copyfile(compiled, target)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    compile_folder(*sys.argv[1:])
