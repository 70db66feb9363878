"""A census does not depend on how long the kernel takes to copy the process."""

import sys

import pytest

from leakbench.measure.containment import INSIDE
from support import run

# With so short an interval, the main thread asks for the GIL while the process is being copied.
SLOW_TO_COPY = """
import sys, threading, time
sys.path.insert(0, sys.argv[2])
from leakbench_agent import gil, process_copy

gil.SWITCH_INTERVAL_S = 0.001
ballast = [b"x" * 100_000 + bytes(1) for _ in range(5000)]
interval_s = sys.getswitchinterval()
agent = threading.Thread(target=process_copy.in_a_copy, args=(lambda: "counted", sys.argv[1], 20))
agent.start()
while agent.is_alive():
    time.sleep(0.0005)
assert sys.getswitchinterval() == interval_s
"""


@pytest.mark.full
def test_a_copy_that_a_waiting_thread_left_stuck_is_made_again(tmp_path):
    process = run(sys.executable, "-c", SLOW_TO_COPY, tmp_path / "reply", INSIDE)
    assert process.returncode == 0, process.stderr
    assert b"counted" in (tmp_path / "reply").read_bytes()


# The main thread never lets go of the GIL by itself, so the agent waits a whole interval for it.
BUSY = """
import sys, threading
sys.path.insert(0, sys.argv[2])
from leakbench_agent import process_copy

def count_three_times():
    for _ in range(3):
        process_copy.in_a_copy(lambda: "counted", sys.argv[1], 20)

agent = threading.Thread(target=count_three_times)
agent.start()
longest_interval_s = 0
while agent.is_alive():
    longest_interval_s = max(longest_interval_s, sys.getswitchinterval())
print(longest_interval_s)
"""


def test_the_wait_for_a_busy_job_does_not_lengthen_the_next_wait(tmp_path):
    process = run(sys.executable, "-c", BUSY, tmp_path / "reply", INSIDE)
    assert float(process.stdout) < 2, "the interval has grown with each count"
