import json
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from leakbench.cli import build_app

CASE = """
title = "Reading keeps every page"
library = "Leaky-Lib"
fault = "library"
workaround = "Close the reader."

[releases]
"1.0" = {}
"1.2" = {}
"2.0" = {}
"3.0" = {}

[variants.reported]
about = "Reads a page"
expect = { "<2" = "leak", ">=2" = "flat" }

[variants.closed]
control = true
"""


@pytest.fixture
def case_file(tmp_path, monkeypatch):
    """A case of a library that leaks in 1.0 and 1.2, and not in 2.0 and 3.0."""
    folder = tmp_path / "cases" / "reader"
    folder.mkdir(parents=True)
    (folder / "workload.py").write_text("def reported(): pass\ndef closed(): pass\n")
    (folder / "case.toml").write_text(CASE)
    monkeypatch.setenv("LEAKBENCH_CASES", str(folder))
    return folder / "case.toml"


@pytest.fixture
def command(case_file, tmp_path, monkeypatch):
    """Runs a command in this process, with --json."""
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        file = tmp_path / "out.json"
        file.unlink(missing_ok=True)
        done = CliRunner().invoke(build_app(name), [name, "--json", str(file), *map(str, arguments)])
        assert "Traceback" not in done.output, done.output
        data = json.loads(file.read_text()) if file.exists() else None
        return SimpleNamespace(code=done.exit_code, text=done.output, data=data)

    return run


@pytest.fixture
def audit_of(command, tmp_path):
    """Audits a file with this content. `answers` has those about the case of `case_file`."""

    def run(content, name="requirements.txt", *options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        done = command("audit", name, *options)
        if done.data:
            answers = [*done.data["findings"], *done.data["not_affected"]]
            done.answers = [answer for answer in answers if answer["case"] == "reader"]
            done.versions = [answer["version"] for answer in done.answers]
        return done

    return run
