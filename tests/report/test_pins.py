import sys
from datetime import date
from importlib.metadata import version
from pathlib import Path

import yaml

from leakbench.catalog import Library, StackSpec
from leakbench.model.terms import Index
from leakbench.repro.pins import pins_for
from leakbench.stacks import Package, Stack, own_stack
from leakbench.stacks.model import LOCAL_BUILD, Origin

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def metadata(pins):
    first, *lines, last = pins.header.splitlines()
    assert (first, last) == ("# /// script", "# ///")
    return tomllib.loads("\n".join(line.removeprefix("# ") for line in lines))


def test_of_a_users_interpreter_only_what_the_script_imports_is_pinned():
    pins = pins_for(None, own_stack(Path(sys.executable)), {"os", "yaml", "typing_extensions", "leakbench"})

    wanted = [f"pyyaml=={version('pyyaml')}", f"typing-extensions=={version('typing-extensions')}"]
    assert [pin for pin in metadata(pins)["dependencies"] if "leakbench" not in pin] == wanted
    assert metadata(pins)["requires-python"] == "=={}.{}.*".format(*sys.version_info)
    assert pins.conda_file is None


def test_local_code_is_never_pinned_as_a_release_or_a_path():
    url = "git+https://example.org/rich@" + "a" * 40
    spec = StackSpec(
        python="3.11",
        conda=("zlib", "psutil"),
        pypi=("file:///home/me/psutil", "rich[jupyter] @ git+https://me:secret@example.org/rich@main"),
    )
    packages = (
        Package("psutil", "7.0", Index.CONDA),
        Package("psutil", "7.0", Index.PYPI, LOCAL_BUILD, Origin()),
        Package("rich", "14.0", Index.PYPI, LOCAL_BUILD, Origin(url)),
    )
    names = {"file:///home/me/psutil": "psutil"}
    stack = Stack(python=Path(sys.executable), python_version="3.11.4", packages=packages, names=names)

    pins = pins_for(spec, stack, {"psutil"})

    assert (pins.requirements, pins.local) == ((f"rich[jupyter] @ {url}",), ("psutil",))
    assert yaml.safe_load(pins.conda_file)["dependencies"][1:] == ["zlib", "pip", {"pip": [f"rich @ {url}"]}]


def test_a_stack_with_conda_packages_gets_an_environment_file():
    spec = StackSpec(
        python="3.10",
        frozen=date(2026, 12, 1),
        conda=("numpy<3", "libopencv=4.10.0=headless*"),
        excludes=("pyspark",),
        library=Library(package="ffcv", version="1.0.2", dependencies=False),
    )
    conda = {"numpy": "1.26.4", "libopencv": "4.10.0", "cxx-compiler": "1.11.0", "zlib": "1.3"}
    packages = (
        *(Package(*pair, Index.CONDA) for pair in conda.items()),
        Package("ffcv", "1.0.2", Index.PYPI),
    )

    pins = pins_for(
        spec, Stack(python=Path(sys.executable), python_version="3.10.4", packages=packages), set()
    )

    file = yaml.safe_load(pins.conda_file)
    assert file["dependencies"] == [
        *("python=3.10", "numpy=1.26.4", "libopencv=4.10.0=headless*", "cxx-compiler=1.11.0", "pip"),
        {"pip": ["ffcv==1.0.2"]},
    ]
    assert file["variables"] == {"PIP_NO_DEPS": "1", "PIP_NO_CACHE_DIR": "1"}
    assert metadata(pins)["tool"]["uv"] == {
        "exclude-newer": "2026-12-02T00:00:00Z",
        "exclude-dependencies": ["pyspark"],
    }
