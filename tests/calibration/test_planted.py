import pytest

from calibration import planted
from calibration.scoring import mistakes
from support import measured

# One test of the harness watches all of /dev/shm, and must be alone in filling it.
NAMES = [
    pytest.param(name, marks=[pytest.mark.xdist_group("shm")] * (truth.cause == "shared-memory"))
    for name, truth in planted.TRUTHS.items()
]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_planted_truth_is_found(name, tmp_path):
    """With a short budget. `make calibrate` uses the default one."""
    truth = planted.TRUTHS[name]
    process, (result,) = measured(tmp_path, "check", f"{planted.__file__}:{name}", "--budget", 5)
    assert mistakes(truth, result) == [], process.stdout
    assert process.returncode == (truth.verdict == "leak")
