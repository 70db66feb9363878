"""What the tests of the sandbox share."""

import pytest

from leakbench.measure.containment import why_no_sandbox


@pytest.fixture(scope="session")
def sandbox():
    if why := why_no_sandbox():
        pytest.skip(why)
