import sys
from pathlib import Path

import pytest

from leakbench.catalog import Library
from leakbench.errors import MachineError, UsageError
from leakbench.stacks import Release, own_stack, releases_of, with_release
from leakbench.terms import Index
from package_index import serving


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
