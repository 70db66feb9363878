import zipfile

import pytest

from c_project import FIXED, write_project
from leakbench.catalog import own_spec
from leakbench.errors import MachineError
from leakbench.stacks import StackError, ensure_stack
from leakbench.stacks.builder.fallbacks import check_extensions
from leakbench.stacks.sources import snapshot_of
from package_index import project
from support import run

ERROR = "tiny/_c.c:4:5: error: 'oops' undeclared"
BUILDING = "building 'tiny._c' extension\n"
SWALLOWS = "import os, subprocess; subprocess.run(os.environ['CC'], capture_output=True)\n"


@pytest.mark.parametrize(
    ("files", "output", "said"),
    [
        (["tiny/_other.so"], BUILDING + ERROR, "extension tiny._c .*'oops' undeclared"),
        ([], BUILDING + "/bin/ld: cannot find -lyaml", "cannot find -lyaml"),
        ([], "optional Rust extension tiny._r failed", "extension tiny._r"),
        ([], ERROR, "an extension .*'oops' undeclared"),
        (["tiny/_c.abi3.so"], BUILDING + "probe.c:1:1: error: no omp.h", None),
        ([], "/tmp/probe.c:1:1: error: no omp.h", None),
    ],
)
def test_a_build_that_went_on_without_its_extension_is_refused(tmp_path, files, output, said):
    write_project(tmp_path, FIXED)
    with zipfile.ZipFile(tmp_path / "tiny.whl", "w") as wheel:
        for name in files:
            wheel.writestr(name, "")

    if said is None:
        check_extensions(tmp_path / "tiny.whl", tmp_path, output)
    else:
        with pytest.raises(StackError, match=said):
            check_extensions(tmp_path / "tiny.whl", tmp_path, output)


@pytest.mark.stack
def test_a_build_that_does_without_a_compiler_gets_one(index, tmp_path):
    """This cache has a space in its path, so the attempt ends before any compiler is fetched."""
    backend = project(tmp_path / "lib", "lib") / "backend.py"
    backend.write_text(SWALLOWS + backend.read_text())
    wheel = index.wheel("optional", "1.0", tag="py2-none-any")
    copy = f"import shutil; shutil.copy({str(wheel)!r}, folder + '/optional-1.0-py3-none-any.whl')"
    index.sdist("optional", "1.0", SWALLOWS + copy)

    for requirement in (str(tmp_path / "lib"), "optional", "optional==1.0"):  # the last is in uv's cache
        with pytest.raises(MachineError, match="a package has to be compiled"):
            ensure_stack(own_spec([requirement], "3.11"))


@pytest.mark.full
def test_an_optional_extension_is_compiled_or_its_error_is_shown(tmp_path):
    spec = own_spec([str(tmp_path)], "3.11")
    write_project(tmp_path, FIXED)
    done = run(ensure_stack(spec).python, "-c", "import tiny._c")
    assert done.returncode == 0, done.stderr

    write_project(tmp_path, "oops;")
    snapshot_of.cache_clear()  # as in a new command
    with pytest.raises(StackError, match=r"extension tiny\._c .* failed to compile.*oops"):
        ensure_stack(spec)
