"""Finds out whether a running process is a Python that can be given a call, and where its functions are."""

import os
import re
import sys
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from msgspec import Struct

from leakbench.model.series import Obstacle

_YAMA_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
# The agent needs the job's own view of leakbench's files, of its socket and of process ids.
_NAMESPACES = ("mnt", "net", "pid", "user")
_FIRST_MAPPING = re.compile(r"^([0-9a-f]+)-\S+ \S+ 0+ \S+ \d+ +(/.*)$", re.MULTILINE)
_LIBRARY = re.compile(r"libpython3|libc[.-]|ld-musl-")
_PYTHON_PROGRAM = re.compile(r"python[\d.]*[a-z]?( \(deleted\))?")
_SINCE_3_7 = "PyContext_New"
_VERSION = "Py_Version"  # from Python 3.11
_FUNCTIONS = ("mmap", "Py_AddPendingCall", "PyRun_SimpleString")
_COMPARED_BYTES = 8


class Blocked(Exception):
    def __init__(self, obstacle: Obstacle, detail: str = "") -> None:
        self.obstacle = obstacle
        self.detail = detail


class Python(Struct, frozen=True):
    """The addresses are those in one process."""

    mmap: int
    add_pending_call: int
    run_string: int
    remote_exec: str | None  # the program that can call sys.remote_exec on it, from Python 3.14


class _Symbol(Struct, frozen=True):
    offset: int  # from the start of its file's first mapping
    first_bytes: bytes


_known_files: dict[tuple[int, int, int], dict[str, _Symbol]] = {}


def python_in(pid: int) -> Python | None:
    """None if the process runs something else, or has ended. Raises `Blocked`."""
    try:
        if not _may_be_python(pid):
            return None
        _check_owner(pid)
        program = os.readlink(f"/proc/{pid}/exe")
        maps = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
        _check_namespaces(pid)
        return _find_functions(pid, program, maps)
    except PermissionError:
        raise Blocked(Obstacle.YAMA if _is_yama_on() else Obstacle.FORBIDDEN) from None
    except OSError:
        return None


def _may_be_python(pid: int) -> bool:
    """True also if that cannot be read, as with a process of another user."""
    if os.access(f"/proc/{pid}/fd", os.R_OK):
        program, maps = os.readlink(f"/proc/{pid}/exe"), Path(f"/proc/{pid}/maps").read_bytes()
        return _is_named_python(program) or b"/libpython" in maps or _exports_python(pid)
    return True


def _is_named_python(program: str) -> bool:
    return bool(_PYTHON_PROGRAM.fullmatch(Path(program).name))


def _check_owner(pid: int) -> None:
    """Not even root attaches to another user's job, since it would run that user's Python and files."""
    status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    user = status.partition("\nUid:")[2].split()[1]
    if int(user) != os.geteuid():
        raise Blocked(Obstacle.OTHER_USER, user)


def _check_namespaces(pid: int) -> None:
    for kind in _NAMESPACES:
        own = f"/proc/self/ns/{kind}"
        if os.path.exists(own) and not os.path.samefile(own, f"/proc/{pid}/ns/{kind}"):
            raise Blocked(Obstacle.OTHER_NAMESPACE)


def _is_yama_on() -> bool:
    return _YAMA_SCOPE.exists() and _YAMA_SCOPE.read_text().strip() != "0"


def _exports_python(pid: int) -> bool:
    """A server such as uWSGI may have Python linked into its own program."""
    return "Py_AddPendingCall" in _symbols_in(f"/proc/{pid}/exe")


def _find_functions(pid: int, program: str, maps: str) -> Python:
    addresses: dict[str, int] = {}
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, path in _FIRST_MAPPING.findall(maps):
            if path != program and not _LIBRARY.match(Path(path).name):
                continue
            if path != program and path.endswith(" (deleted)"):
                raise Blocked(Obstacle.REPLACED)
            for name, symbol in _symbols_in(f"/proc/{pid}/exe" if path == program else path).items():
                address = int(start, 16) + symbol.offset
                # A wrong address would crash the job. The file may also be mapped as plain data.
                if _read(memory.fileno(), address) == symbol.first_bytes:
                    addresses.setdefault(name, address)
        version = _read(memory.fileno(), addresses[_VERSION]) if _VERSION in addresses else b""
    if not addresses.keys() >= set(_FUNCTIONS):
        raise Blocked(Obstacle.STATIC)
    if _SINCE_3_7 not in addresses:
        raise Blocked(Obstacle.TOO_OLD)
    is_3_14 = int.from_bytes(version, sys.byteorder) >= 0x030E0000
    can_run_it = _is_named_python(program) and os.path.exists(program)
    mmap, add_pending_call, run_string = (addresses[name] for name in _FUNCTIONS)
    return Python(mmap, add_pending_call, run_string, program if is_3_14 and can_run_it else None)


def _read(memory: int, address: int) -> bytes:
    try:
        return os.pread(memory, _COMPARED_BYTES, address)
    except OSError:  # nothing is mapped there
        return b""


def _symbols_in(path: str) -> dict[str, _Symbol]:
    """Those that are needed here. The workers of a job all have the same files, which are read once."""
    status = os.stat(path)
    key = status.st_dev, status.st_ino, status.st_mtime_ns
    if key not in _known_files:
        try:
            _known_files[key] = _read_symbols(path)
        except ELFError:
            _known_files[key] = {}
    return _known_files[key]


def _read_symbols(path: str) -> dict[str, _Symbol]:
    with open(path, "rb") as file:
        elf = ELFFile(file)
        table = elf.get_section_by_name(".dynsym")
        if not isinstance(table, SymbolTableSection):
            return {}
        first_segment = next(elf.iter_segments("PT_LOAD"))
        base = first_segment["p_vaddr"] - first_segment["p_offset"]
        symbols = {}
        for name in (*_FUNCTIONS, _SINCE_3_7, _VERSION):
            for symbol in table.get_symbol_by_name(name) or ():
                if symbol["st_shndx"] == "SHN_UNDEF":
                    continue
                for place in elf.address_offsets(symbol["st_value"]):
                    first_bytes = os.pread(file.fileno(), _COMPARED_BYTES, place)
                    symbols[name] = _Symbol(symbol["st_value"] - base, first_bytes)
        return symbols
