"""Installed packages, and leakbench as a user installs it."""

import json
import sys
import venv

import pytest
from uv import find_uv_bin

from support import ROOT, run


def install(site, name, version, **files):
    record = site / f"{name}-{version}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n\nVersion: 9")
    for file, text in files.items():
        (record / file).write_text(text)


@pytest.fixture
def site(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    return next(tmp_path.glob("env/lib/*/site-packages"))


def test_another_environment_is_audited(command, site):
    install(site, "Leaky_Lib", "1.2")
    install(site, "other", "2004d")
    (site / "interrupted-1.0.dist-info").mkdir()
    assert "Audit it with --python env/bin/python" in command("audit", "env").text
    done = command("audit", "--python", "env/bin/python")
    assert done.code == 1
    assert [(found["package"], found["answer"]) for found in done.data["findings"]] == [
        ("leaky-lib", "affected")
    ]
    assert [package["package"] for package in done.data["unknown_packages"]] == ["other"]


@pytest.mark.parametrize(
    ("url", "installer", "answer"),
    [
        ("file:///checkout", "pip", "unknown"),
        ("file:///build/work", "conda", "affected"),
        ("https://host.example/leaky_lib-1.2-py3-none-any.whl", "uv", "affected"),
    ],
)
def test_a_checkout_is_not_the_release_whose_version_it_states(
    command, tmp_path, monkeypatch, url, installer, answer
):
    files = {"direct_url.json": json.dumps({"url": url}), "INSTALLER": installer}
    install(tmp_path / "first", "leaky_lib", "1.2", **files)
    install(tmp_path / "shadowed", "leaky_lib", "2.0")
    monkeypatch.setattr(sys, "path", [str(tmp_path / "first"), str(tmp_path / "shadowed"), *sys.path])
    data = command("audit").data
    answers = [
        found["answer"] for found in data["findings"] + data["not_affected"] if found["case"] == "reader"
    ]
    assert answers == [answer]


def test_it_says_when_the_active_environment_is_another(command, monkeypatch, tmp_path):
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path))
    assert f"--python {tmp_path}/bin/python" in command("audit").text
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    assert "--python" not in command("audit").text


def test_it_opens_no_socket_and_starts_no_process(tmp_path):
    (tmp_path / "pins.txt").write_text("lmdb==1.8.1")
    (tmp_path / "environment.yml").write_text("dependencies: [numpy=2, pip: [-r pins.txt]]")
    guarded = (
        "import os, sys; from leakbench.cli import main; "
        "sys.addaudithook(lambda event, _: event.startswith(('socket.', 'subprocess.')) and os._exit(9)); "
        "main()"
    )
    process = run(sys.executable, "-c", guarded, "audit", "environment.yml", cwd=tmp_path)
    assert process.returncode == 1, process.stderr
    assert "lmdb 1.8.1: affected" in process.stdout


@pytest.mark.full
@pytest.mark.stack
def test_it_works_from_the_installed_wheel(tmp_path):
    uv, environment = find_uv_bin(), tmp_path / "environment"
    assert run(uv, "build", "--system-certs", "--out-dir", tmp_path, ROOT).returncode == 0
    assert run(uv, "venv", "--python", sys.executable, environment).returncode == 0
    wheel = next(tmp_path.glob("*.whl"))
    assert (
        run(uv, "pip", "install", "--system-certs", "--python", environment, wheel, "lmdb==1.8.1").returncode
        == 0
    )
    (tmp_path / "environment.yml").write_text("dependencies: [pip: [lmdb==1.8.1]]")
    for arguments in ([], ["environment.yml"]):
        process = run(environment / "bin/leakbench", "audit", *arguments, "--json", "out.json", cwd=tmp_path)
        assert process.returncode == 1, process.stderr
        findings = json.loads((tmp_path / "out.json").read_text())["findings"]
        (found,) = [found for found in findings if found["case"] == "lmdb_getmulti"]
        assert found["fixed_in"] == "2.0.0"
        assert found["bytes_per_step"] > 0
