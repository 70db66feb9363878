"""Gives a Python process a pending call, on x86-64. It stops only the main thread, and only for two calls.

    python -I -S by_ptrace.py PID MMAP ADD_PENDING_CALL RUN_STRING SOURCE_FILE

The thread is made to call mmap, for a place to put the source, and then Py_AddPendingCall. Neither allocates
from a heap, so both are safe wherever the thread was stopped. Python runs the source at its next safe point.

It is a program of its own, in a session of its own, so that nothing which ends leakbench leaves the thread in
the middle of a call. It prints why it failed.
"""

import ctypes
import mmap
import os
import signal
import sys
import time

_CONT, _DETACH, _SEIZE, _INTERRUPT = 7, 17, 0x4206, 0x4207
_GET_REGISTERS, _SET_REGISTERS, _GET_SIGNAL_MASK, _SET_SIGNAL_MASK = 0x4204, 0x4205, 0x420A, 0x420B
_EVENT_STOP = 128
_WAIT_FOR_ANY_KIND = 0x40000000  # __WALL
# The sets of registers: the general ones, and all floating-point and vector ones, whose size the kernel sets.
_GENERAL, _EXTENDED = 1, 0x202
_MOST_EXTENDED_BYTES = 65_536
_REGISTER_NAMES = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss "
    "fs_base gs_base ds es fs gs"
)
_ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
_RED_ZONE_BYTES = 128  # beneath the stack pointer, a function may keep this much
_DIRECTION_FLAG = 0x400
_NO_SYSTEM_CALL = -1
_RETURN_ADDRESS = 0  # the fault there ends the call
_ALL_BUT_FAULTS = ~(1 << signal.SIGSEGV - 1 | 1 << signal.SIGBUS - 1 | 1 << signal.SIGILL - 1)
_STOPPING_PATIENCE_S = 60  # a thread that waits for a disk stops only afterwards
# A call that sleeps for this long waits for a lock which its own thread held when it was stopped.
_STUCK_S = 1
_libc = ctypes.CDLL(None, use_errno=True)


class Failed(Exception):
    pass


class _Registers(ctypes.Structure):
    _fields_ = [(name, ctypes.c_long) for name in _REGISTER_NAMES.split()]


class _Vector(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("size", ctypes.c_size_t))


class StoppedThread:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._ptrace(_SEIZE)
        signal.alarm(_STOPPING_PATIENCE_S)  # the kernel lets go of the thread if this program ends
        self._stop()
        signal.alarm(0)
        self._memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)
        self._registers = _Registers()
        self._transfer(_GET_REGISTERS, _GENERAL, self._registers)
        extended = ctypes.create_string_buffer(_MOST_EXTENDED_BYTES)
        size = self._transfer(_GET_REGISTERS, _EXTENDED, extended)
        self._extended = ctypes.create_string_buffer(extended.raw[:size], size)
        self._transfer(_SET_REGISTERS, _EXTENDED, self._extended)  # if this fails, nothing has changed yet
        self._signal_mask = ctypes.c_long()
        self._ptrace(_GET_SIGNAL_MASK, ctypes.sizeof(self._signal_mask), ctypes.addressof(self._signal_mask))

    def let_go(self) -> None:
        """A system call that the stop has interrupted goes on, as it does after Ctrl-Z and `fg`."""
        self._transfer(_SET_REGISTERS, _GENERAL, self._registers)
        self._transfer(_SET_REGISTERS, _EXTENDED, self._extended)
        self._set_signal_mask(self._signal_mask)
        self._ptrace(_DETACH)

    def write(self, address: int, content: bytes) -> None:
        os.pwrite(self._memory, content, address)

    def call(self, function: int, *arguments: int) -> int:
        registers = _Registers.from_buffer_copy(self._registers)
        registers.rsp = (
            registers.rsp - _RED_ZONE_BYTES
        ) // 16 * 16 - 8  # as if an aligned call had been made
        self.write(registers.rsp, _RETURN_ADDRESS.to_bytes(8, "little"))
        for name, argument in zip(_ARGUMENT_REGISTERS, arguments, strict=False):
            setattr(registers, name, argument)
        registers.rip, registers.orig_rax = function, _NO_SYSTEM_CALL
        registers.eflags &= ~_DIRECTION_FLAG
        self._set_signal_mask(ctypes.c_long(_ALL_BUT_FAULTS))  # the job's signals wait until it goes on
        self._transfer(_SET_REGISTERS, _GENERAL, registers)
        self._ptrace(_CONT)
        self._await_fault()
        self._transfer(_GET_REGISTERS, _GENERAL, registers)
        if registers.rip != _RETURN_ADDRESS:
            raise Failed("its interpreter was not ready for a call")
        return int(registers.rax)

    def _stop(self) -> None:
        while True:
            self._ptrace(_INTERRUPT)
            status = self._checked(os.waitpid(self._pid, _WAIT_FOR_ANY_KIND)[1])
            if status >> 16 != _EVENT_STOP:  # a signal for the job came first
                self._ptrace(_CONT, 0, os.WSTOPSIG(status))
            elif os.WSTOPSIG(status) == signal.SIGTRAP:
                return
            else:
                raise Failed("it has been suspended")

    def _await_fault(self) -> None:
        last_awake = time.monotonic()
        while True:
            changed, status = os.waitpid(self._pid, _WAIT_FOR_ANY_KIND | os.WNOHANG)
            if changed:
                is_a_signal = self._checked(status) >> 16 != _EVENT_STOP
                if is_a_signal and os.WSTOPSIG(status) != signal.SIGSTOP:
                    return
                # The job is being suspended. The kernel suspends this thread too, when it is let go.
                self._ptrace(_CONT, 0, signal.SIGSTOP if is_a_signal else 0)
            elif not self._is_asleep():
                last_awake = time.monotonic()
            elif time.monotonic() - last_awake > _STUCK_S:
                self._stop()
                raise Failed("it was in the middle of another pending call")
            time.sleep(0.0001)

    def _is_asleep(self) -> bool:
        with open(f"/proc/{self._pid}/task/{self._pid}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2].startswith(b"S")

    def _checked(self, status: int) -> int:
        if not os.WIFSTOPPED(status):
            raise Failed("it has ended")
        return status

    def _set_signal_mask(self, mask: ctypes.c_long) -> None:
        self._ptrace(_SET_SIGNAL_MASK, ctypes.sizeof(mask), ctypes.addressof(mask))

    def _transfer(
        self, request: int, kind: int, registers: "_Registers | ctypes.Array[ctypes.c_char]"
    ) -> int:
        """Returns how many bytes the kernel has read or written."""
        vector = _Vector(ctypes.addressof(registers), ctypes.sizeof(registers))
        self._ptrace(request, kind, ctypes.addressof(vector))
        return int(vector.size)

    def _ptrace(self, request: int, address: int = 0, data: int = 0) -> None:
        if _libc.ptrace(*map(ctypes.c_long, (request, self._pid, address, data))) == -1:
            raise Failed(f"the system refused to trace it: {os.strerror(ctypes.get_errno())}")


def add_pending_call(
    pid: int, mmap_at: int, add_pending_call_at: int, run_string_at: int, source: bytes
) -> None:
    thread = StoppedThread(pid)
    try:
        protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        place = thread.call(mmap_at, 0, len(source) + 1, protection, flags, -1, 0)
        if place == -1:
            raise Failed("it has no memory left")
        thread.write(place, source)
        if ctypes.c_int(thread.call(add_pending_call_at, run_string_at, place)).value != 0:
            raise Failed("it has too many pending calls")
    finally:
        thread.let_go()


def main(pid: str, mmap_at: str, add_pending_call_at: str, run_string_at: str, source_file: str) -> None:
    with open(source_file, "rb") as file:
        source = file.read()
    try:
        add_pending_call(int(pid), int(mmap_at), int(add_pending_call_at), int(run_string_at), source)
    except (Failed, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
