import os
import textwrap
import time
import uuid

import psutil
import pytest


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

    def left_behind(self):
        processes = [
            process.info["cmdline"]
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("MARK") == self.mark
        ]
        shared = [name for name in os.listdir("/dev/shm") if self.mark in name]
        return processes + shared + os.listdir(self.temporary)

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.left_behind()
            time.sleep(0.02)


@pytest.fixture
def workshop(tmp_path):
    return Workshop(tmp_path)
