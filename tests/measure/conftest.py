import os
import shutil
import textwrap
import uuid
from pathlib import Path

import psutil
import pytest

from support import measured, wait_until


class Workshop:
    """Writes workloads, and afterwards finds whatever they left behind."""

    def __init__(self, folder):
        self.folder = folder
        self.mark = f"leakbench-test-{uuid.uuid4().hex}"
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        self.env = {"TMPDIR": str(self.temporary), "MARK": self.mark}

    def write(self, body, before=""):
        file = self.folder / "job.py"
        head = "import ctypes, itertools, multiprocessing, os, signal, subprocess, sys, threading, time\n"
        steps = textwrap.indent(textwrap.dedent(body), "    ")
        file.write_text(f"{head}{textwrap.dedent(before)}\ndef steps():\n{steps}\n")
        return f"{file}:steps"

    def check(self, body, *options, before=""):
        """Measures a workload, which must leave nothing behind."""
        process, (result,) = measured(self.folder, "check", self.write(body, before), *options, env=self.env)
        assert self.left_behind() == []
        return process, result

    def shared_memory(self):
        return list(Path("/dev/shm").glob(f"{self.mark}*"))

    def left_behind(self):
        processes = [
            process.info["cmdline"]
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("MARK") == self.mark
        ]
        return processes + self.shared_memory() + os.listdir(self.temporary)

    def wait_until_tidy(self):
        wait_until(lambda: not self.left_behind(), self.left_behind)


@pytest.fixture
def workshop(tmp_path):
    workshop = Workshop(tmp_path)
    yield workshop
    for path in workshop.shared_memory():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
