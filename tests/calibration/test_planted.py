import pytest

from calibration import planted
from calibration.scoring import mistakes
from support import measured

# Each push runs one workload for each verdict and cause, and judges recorded series of them all.
EVERY_PUSH = {
    (truth.verdict, truth.cause): name
    for name, truth in reversed(planted.TRUTHS.items())
    if name != "closed_files_in_dev_shm"  # each sample reads thousands of files
}.values()


def marks(name):
    if name not in EVERY_PUSH:
        yield pytest.mark.full
    # One test of the harness watches all of /dev/shm, and must be alone in filling it.
    if planted.TRUTHS[name].cause == "shared-memory":
        yield pytest.mark.xdist_group("shm")


NAMES = [pytest.param(name, marks=list(marks(name))) for name in planted.TRUTHS]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_planted_truth_is_found(name, tmp_path):
    """With a short budget. `make calibrate` uses the default one."""
    truth = planted.TRUTHS[name]
    process, (result,) = measured(tmp_path, "check", f"{planted.__file__}:{name}", "--budget", 5)
    assert mistakes(truth, result) == [], process.stdout
    assert process.returncode == (truth.verdict == "leak")
