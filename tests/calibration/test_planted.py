import pytest

from calibration import planted
from calibration.scoring import mistakes
from support import measured


@pytest.mark.parametrize("name", planted.TRUTHS)
def test_default_settings_find_the_planted_truth(name, tmp_path):
    truth = planted.TRUTHS[name]
    process, (result,) = measured(tmp_path, "check", f"{planted.__file__}:{name}")
    assert mistakes(truth, result) == [], process.stdout
    assert process.returncode == (truth.verdict == "leak")
