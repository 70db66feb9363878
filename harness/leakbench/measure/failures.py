"""Says in one message how a workload failed, and what to do about it."""

import errno
import os
import re
import signal

from leakbench.advice import Advice
from leakbench.errors import LeakbenchError, MachineError
from leakbench.masking import mask
from leakbench.wording import counted

_LAST_LINES = 5
_LONGEST_LINE = 300


class WorkloadError(LeakbenchError):
    pass


def _when(steps: int) -> str:
    return f"After {counted(steps, 'step')}" if steps else "Before its first step ended"


def _tail(text: str) -> str:
    lines = [line[:_LONGEST_LINE] for line in mask(text).strip().splitlines()]
    if len(lines) > 2 * _LAST_LINES:
        lines[_LAST_LINES:-_LAST_LINES] = ["..."]
    return "\n".join(lines)


def _last_output(output: str) -> str:
    last = _tail("\n".join(mask(output).strip().splitlines()[-_LAST_LINES:]))
    return f"\nIts last output:\n{last}" if last else ""


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    names = {number.value: number.name for number in signal.Signals}
    return (
        f"was killed by {names.get(-returncode, f'signal {-returncode}')} ({signal.strsignal(-returncode)})"
    )


def _misses_a_file(how: str) -> bool:
    """Whether a relative path may have caused the error. Libraries word that in many ways."""
    quoted = re.findall(r"""['"]([^'"\0]+)['"]""", how)
    if "FileNotFoundError" in how or os.strerror(errno.ENOENT) in how:
        return not quoted or any(not os.path.isabs(path) or "/lb-" in path for path in quoted)
    return "Module" not in how and any(not os.path.isabs(path) and os.path.exists(path) for path in quoted)


def failed(steps: int, how: str, advice: Advice, in_empty_folder: bool = False) -> LeakbenchError:
    if os.strerror(errno.ENOSPC) in how or os.strerror(errno.EDQUOT) in how:
        return MachineError(f"{_when(steps)}, the workload {_tail(how)}\nFree some space, or set TMPDIR.")
    remedy = ""
    if "ModuleNotFoundError" in how.partition(":")[0]:
        remedy = f"\n{advice.add_package}"
    elif "EOFError" in how.partition(":")[0]:
        remedy = (
            "\nA workload has no standard input. If it reads from there, put the data in its file instead."
        )
    elif in_empty_folder and _misses_a_file(how):
        remedy = f"\nA workload runs in an empty folder. {advice.use_own_folder}".rstrip()
    return WorkloadError(f"{_when(steps)}, the workload {_tail(how)}{remedy}")


def agent_failed(steps: int, output: str) -> LeakbenchError:
    return LeakbenchError(
        f"{_when(steps)}, leakbench's own code failed inside the measured process. The workload is not at "
        f"fault: please report it to leakbench.{_last_output(output)}"
    )


class Returned(WorkloadError):
    def __init__(self, steps: int) -> None:
        super().__init__(
            f"{_when(steps)}, the workload ended, too soon for a verdict. "
            "Put its steps in a `while True:` loop, and leakbench will stop it."
        )


def died(steps: int, returncode: int, output: str) -> WorkloadError:
    hint = " The machine may have run out of memory." if returncode == -signal.SIGKILL else ""
    return WorkloadError(
        f"{_when(steps)}, the workload {describe_exit(returncode)}.{hint}{_last_output(output)}"
    )


class Hung(WorkloadError):
    pass


def hung(steps: int, timeout_s: float, output: str, advice: Advice) -> Hung:
    return Hung(
        f"{_when(steps)}, the workload ran into the timeout of {timeout_s:g} s. "
        "Check that each step ends with a `yield` or a return. "
        f"{advice.more_patience}{_last_output(output)}"
    )


def hung_in_clean_up(waited_s: float) -> WorkloadError:
    return WorkloadError(
        f"The workload hung in its clean-up, and was killed after {waited_s:.0f} s. "
        "Check its `finally` and `with` blocks."
    )


def lost_worker(steps: int, name: str, returncode: int) -> WorkloadError:
    return WorkloadError(
        f"{_when(steps)}, the workload's {name} {describe_exit(returncode)}, and nothing replaced it. "
        "A leak in that process would go unseen, so fix the crash first."
    )
