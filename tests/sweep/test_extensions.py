import shutil
import venv

import pytest
from msgspec import structs

from c_project import FIXED, build_in_place
from leakbench.stacks import own_stack
from leakbench.sweep.extensions import problems_with_extensions

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="it needs the system's compiler")


def installed(tmp_path, statement):
    """A stack that has the project in `tmp_path` as local code, and the path of its binary."""
    venv.create(tmp_path / "stack", symlinks=True)
    (site,) = tmp_path.glob("stack/lib/*/site-packages")
    binary = build_in_place(site, statement)
    (site / "tiny/libplain.so").write_bytes(b"for ctypes")
    record = site / "tiny-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: tiny\nVersion: 1.0\n")
    (record / "RECORD").write_text(f"tiny/{binary.name},,\ntiny/libplain.so,,\n")
    (record / "direct_url.json").write_text(f'{{"url": "{tmp_path.as_uri()}"}}')
    return own_stack(tmp_path / "stack/bin/python"), str(binary)


def test_the_tests_must_have_loaded_the_build(tmp_path, monkeypatch):
    own, binary = installed(tmp_path, FIXED)
    built = structs.replace(own, built=True, names={"source": "tiny"})

    assert problems_with_extensions(built, [binary]) == []
    (problem,) = problems_with_extensions(built, [binary.replace("stack", "checkout")])
    assert "never imported a compiled module of tiny (tiny._c)" in problem
    assert problems_with_extensions(own, []) == [], "these tests are another project's"
    monkeypatch.chdir(tmp_path)
    assert "--with ." in problems_with_extensions(own, [])[0]


def test_a_module_that_cannot_be_imported_is_named_with_the_error(tmp_path, monkeypatch):
    stack, _ = installed(tmp_path, "extern int nowhere; nowhere++;")
    monkeypatch.chdir(tmp_path)

    (problem,) = problems_with_extensions(stack, [])

    assert "tiny._c cannot be imported (ImportError:" in problem
    assert "undefined symbol: nowhere" in problem
