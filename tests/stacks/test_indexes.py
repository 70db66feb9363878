import platform
import shutil
import ssl
import sys
from pathlib import Path

import pytest

from leakbench.catalog import Library
from leakbench.errors import MachineError, UsageError
from leakbench.model.terms import Index
from leakbench.stacks import Release, own_stack, releases_of, with_release
from leakbench.stacks.indexes import login_for
from package_index import serving
from support import run


def versions(package):
    return [release.version for release in releases_of(Library(package=package, version=None))]


def test_releases_come_in_version_order(index):
    for version in ("1.10", "1.9", "2.0rc1"):
        index.wheel("ordered", version, yanked=version != "1.10")
    index.sdist("ordered", "1.9", "")  # one file that is not yanked keeps the release
    found = releases_of(Library(package="Ordered", version=None))
    assert found == [Release("1.9"), Release("1.10"), Release("2.0rc1", yanked=True)]


SETTINGS = {
    "pip_variable": {"PIP_INDEX_URL": "{url}"},
    "pip_extra": {"PIP_EXTRA_INDEX_URL": "file:///no/such/folder {url}"},
    "pip_links": {"PIP_FIND_LINKS": "{links}", "PIP_NO_INDEX": "1"},
    "pip_file": {"PIP_INDEX_URL": "", "PIP_CONFIG_FILE": "[global]\nindex_url = {url}"},
    "uv_variable": {"UV_DEFAULT_INDEX": "{url}"},
    "uv_named": {"UV_DEFAULT_INDEX": "{empty}", "UV_INDEX": "team={url}"},
    "uv_file": {"UV_CONFIG_FILE": '[[index]]\nurl = "{url}"\ndefault = true'},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_listing_and_installing_honour_the_same_settings(index, tmp_path, monkeypatch, name):
    with serving(tmp_path / "private") as private:
        links = private.wheel(name.replace("_", ""), "1.0").parent
        for variable, template in SETTINGS[name].items():
            value = template.format(url=private.url, links=links, empty=index.url)
            if variable.endswith("_FILE"):
                (tmp_path / "settings").write_text(value)
                value = str(tmp_path / "settings")
            monkeypatch.setenv(variable, value)
        assert versions(links.name) == ["1.0"]
        python = with_release(own_stack(Path(sys.executable)), Library(package=links.name, version="1.0"))
    assert own_stack(python).version_of(links.name) == "1.0"


def test_pip_merges_its_indexes_and_uv_takes_the_first(index, tmp_path, monkeypatch):
    index.wheel("both", "2.0")
    folder = tmp_path / "folder index"
    (folder / "both").mkdir(parents=True)
    (folder / "both/index.html").write_text('<a href="both-1.0.tar.gz">both-1.0.tar.gz</a>')
    index.wheel("single", "3.0")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", folder.as_uri())
    assert (versions("both"), versions("single")) == (["1.0", "2.0"], ["3.0"])
    monkeypatch.setenv("UV_INDEX", folder.as_uri())
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    assert (versions("both"), versions("single")) == (["1.0"], ["3.0"])


def installed(package, version, expression="VERSION"):
    python = with_release(own_stack(Path(sys.executable)), Library(package=package, version=version))
    return run(python, "-c", f"import {package}; print({package}.{expression})").stdout.strip()


@pytest.mark.parametrize("place", ["uv.toml", "pyproject.toml", "variables"])
def test_of_uvs_settings_only_those_for_indexes_apply(index, tmp_path, monkeypatch, place):
    index.wheel("tiny", "1.0")
    index.wheel("tiny", "2.0", uploaded="2026-06-01")
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    settings = 'exclude-newer = "2021-01-01T00:00:00Z"\noverride-dependencies = ["tiny==1.0"]\n'
    if place == "uv.toml":
        (tmp_path / "uv").mkdir()
        (tmp_path / "uv/uv.toml").write_text(f'{settings}no-index = true\nfind-links = ["../index/tiny"]')
    elif place == "pyproject.toml":
        (tmp_path / place).write_text(f"[tool.uv]\n{settings}")
    else:
        (tmp_path / "pins.txt").write_text("tiny==1.0")
        monkeypatch.setenv("UV_OVERRIDE", str(tmp_path / "pins.txt"))
        monkeypatch.setenv("UV_NO_BINARY", "1")
        monkeypatch.setenv("UV_EXCLUDE_NEWER", "2021-01-01T00:00:00Z")
    assert (versions("tiny"), installed("tiny", "2.0")) == (["1.0", "2.0"], "2.0")


def test_a_cached_release_that_is_the_wrong_one_is_built_again(index):
    index.wheel("swapped", "2.0")
    python = with_release(own_stack(Path(sys.executable)), Library(package="swapped", version="2.0"))
    record = next(python.parents[1].rglob("METADATA"))
    record.unlink()  # it is a link into uv's cache
    record.write_text("Name: swapped\nVersion: 1.0\n")
    assert installed("swapped", "2.0") == own_stack(python).version_of("swapped") == "2.0"


@pytest.mark.parametrize("status", [401, 403])
def test_an_extra_index_may_refuse_a_project_that_it_lacks(index, tmp_path, monkeypatch, status):
    index.wheel(f"public{status}", "1.0")
    with serving(tmp_path / "extra") as extra:
        extra.refusals += [status] * 100
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.url)
        assert (versions(f"public{status}"), installed(f"public{status}", "1.0")) == (["1.0"], "1.0")
        with pytest.raises(MachineError, match=rf"\({status}\)"):  # it may be there, behind a password
            versions("private")


@pytest.fixture
def team_index(index, tmp_path, monkeypatch):
    """A private index that uv asks first. The public one has a stranger's package of the same name."""
    index.wheel("namesake", "9.0")
    with serving(tmp_path / "team") as team:
        team.wheel("namesake", "1.0")
        team.login = "reader:open-sesame"
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        monkeypatch.setenv("UV_INDEX", f"our-team={team.url}")
        yield team


def test_a_named_index_gets_the_password_from_uvs_variables(team_index, monkeypatch):
    monkeypatch.setenv("UV_INDEX_OUR_TEAM_USERNAME", "reader")
    monkeypatch.setenv("UV_INDEX_OUR_TEAM_PASSWORD", "open-sesame")

    assert versions("namesake") == ["1.0"]
    assert installed("namesake", "1.0") == "1.0"


def test_a_password_goes_to_no_other_server(index, team_index, monkeypatch):
    monkeypatch.setenv("UV_INDEX_OUR_TEAM_PASSWORD", "open-sesame")

    assert login_for(f"{team_index.url}/namesake/") == ("", "open-sesame")
    assert login_for(f"{index.url}/namesake/") is None


def test_a_namesake_is_not_listed_when_the_private_index_asks_for_a_password(team_index):
    with pytest.raises(MachineError, match=r"\(401\). Put the index's credentials"):
        versions("namesake")


def test_uv_can_be_told_to_go_on_after_a_refusal(team_index, tmp_path, monkeypatch):
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{team_index.url}"\nignore-error-codes = [401]')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.delenv("UV_INDEX")

    assert versions("namesake") == ["9.0"]


def test_as_with_pip_an_extra_index_that_is_down_is_passed_over(index, dead_url, monkeypatch):
    index.wheel("reachable", "1.0")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", dead_url)

    assert versions("reachable") == ["1.0"]
    with pytest.raises(MachineError, match="Check the network"):  # it may be on the one that is down
        versions("elsewhere")


def test_a_busy_index_is_asked_again(index):
    index.wheel("busy", "1.0")
    index.refusals += [503, 503]
    assert versions("busy") == ["1.0"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_a_trusted_host_needs_no_valid_certificate(index, tmp_path, monkeypatch):
    pem, tls = tmp_path / "own.pem", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    run("openssl", "req", "-x509", "-nodes", "-subj", "/CN=index", "-keyout", pem, "-out", pem, check=True)
    tls.load_cert_chain(pem)
    with serving(tmp_path / "signed", tls) as signed:
        signed.wheel("trusted", "1.0")
        monkeypatch.setenv("PIP_INDEX_URL", signed.url)
        with pytest.raises(MachineError, match="SSLError"):
            versions("trusted")
        monkeypatch.setenv("PIP_TRUSTED_HOST", "127.0.0.1")
        assert (versions("trusted"), installed("trusted", "1.0")) == (["1.0"], "1.0")


@pytest.mark.parametrize("name", ["nativefirst", "nativelast"])
def test_the_best_wheel_of_a_release_wins_whichever_index_has_it(index, tmp_path, monkeypatch, name):
    with serving(tmp_path / "extra") as extra:
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.url)
        native, pure = (extra, index) if name == "nativefirst" else (index, extra)
        native.wheel(name, "1.0", "KIND = 'native'", tag=f"py3-none-manylinux2014_{platform.machine()}")
        pure.wheel(name, "1.0", "KIND = 'pure'")
        index.wheel(f"uses{name}", "1.0", f"from {name} import KIND", requires=[name])
        assert installed(f"uses{name}", "1.0", "KIND") == "native"


def test_an_unknown_package_is_bad_usage(index):
    with pytest.raises(UsageError, match="has no package unheard"):
        versions("unheard")


def test_an_index_out_of_reach_is_named_without_its_password(index, dead_url, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", dead_url.replace("//", "//me:hunter2@"))
    with pytest.raises(MachineError, match=r"Cannot list lmdb on 127\.0\.0\.1") as listing:
        versions("lmdb")
    with pytest.raises(MachineError, match="cannot be reached") as installing:
        with_release(own_stack(Path(sys.executable)), Library(package="lmdb", version="1.0"))
    log = Path(str(installing.value).partition(" Log: ")[2]).read_text()
    assert "hunter2" not in f"{listing.value} {installing.value} {log}"


@pytest.mark.stack
def test_conda_forge_is_listed_too():
    assert Release("2.13.0") in releases_of(Library(package="pytorch-cpu", version=None, index=Index.CONDA))
