import json
import shutil
from pathlib import Path

import pytest

from support import leakbench

collect_ignore = ["suite"]


class Suite:
    """A copy of the planted library and its tests."""

    def __init__(self, folder):
        self.folder = shutil.copytree(Path(__file__).with_name("suite"), folder / "my suite")

    def sweep(self, *pytest_arguments, out="out", options=()):
        """The finished process, and its sweep.json."""
        process = leakbench("sweep", "--out", out, *options, "--", *pytest_arguments, cwd=self.folder)
        assert "Traceback" not in process.stderr, process.stderr
        file = self.folder / out / "sweep.json"
        return process, json.loads(file.read_text()) if file.exists() else None


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


@pytest.fixture(scope="module")
def shared_suite(tmp_path_factory):
    return Suite(tmp_path_factory.mktemp("sweep"))
