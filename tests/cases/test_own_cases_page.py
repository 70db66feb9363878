"""Follows docs/own-cases.md: writes the files that it shows, and runs its commands in one shell."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from leakbench.results import read_results
from support import ROOT

BLOCK = re.compile(r"(?:^Replace `(?P<file>\S+)`:\n\n)?^```(?P<kind>\w+)\n(?P<text>.*?)^```$", re.M | re.S)


@pytest.mark.stack
@pytest.mark.full
def test_the_page_leads_from_a_report_to_a_tracked_case(tmp_path):
    blocks = list(BLOCK.finditer((ROOT / "docs" / "own-cases.md").read_text()))
    script = [
        f"printf %s {shlex.quote(block['text'])} > {block['file']}" if block["file"] else block["text"]
        for block in blocks
        if block["kind"] != "text"
    ]
    folder = tmp_path / "my work"
    folder.mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    shell = subprocess.run(
        ["bash", "-ec", "\n".join(script)],
        cwd=folder,
        env=os.environ | {"PATH": path, "COLUMNS": "200"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )

    assert shell.returncode == 0, shell.stdout + shell.stderr
    for block in blocks:
        assert block["kind"] != "text" or block["text"] in shell.stdout
    assert re.search(r"^\| - .*ujson_dumps\.reported\.cpu\.track_live_growth", shell.stdout, re.M)
    history = folder / "tracking" / ".asv"
    results = [result for file in history.glob("measurements/*/*/*.json") for result in read_results(file)]
    assert {(result.variant, result.release): result.verdict for result in results} == {
        ("reported", "2.0.2"): "leak",
        ("reported", "2.0.3"): "flat",
        ("reported", "5.11.0"): "flat",
        ("standard_json", "2.0.2"): "flat",
        ("standard_json", "2.0.3"): "flat",
        ("standard_json", "5.11.0"): "flat",
    }
    assert "ujson_dumps" in (history / "site" / "index.html").read_text()
