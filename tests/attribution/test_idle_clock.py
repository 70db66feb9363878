import pytest

from leakbench.attribution.idle_clock import ThreadTimes, idle_seconds


@pytest.mark.parametrize(
    ("threads", "expected_s"),
    [
        pytest.param([(2, 8)], 2, id="one thread on a busy machine"),
        pytest.param([(1, 0)], 10, id="sleeping counts"),
        pytest.param([(1, 4), (1, 4)], 2, id="two take turns"),
        pytest.param([(3, 7), (2, 8)], 3, id="two wait at once"),
        pytest.param([], 10, id="the kernel keeps no figures"),
    ],
)
def test_waiting_for_a_core_is_left_out_of_ten_seconds(threads, expected_s):
    before = {str(number): ThreadTimes(50, 50) for number in range(len(threads))}
    after = {
        str(number): ThreadTimes(50 + running_s, 50 + queued_s)
        for number, (running_s, queued_s) in enumerate(threads)
    }

    assert idle_seconds(10, before, after) == expected_s
