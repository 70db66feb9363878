"""Checks that a sweep ran the compiled part of the local code, and not a fallback in Python."""

import json
import os
import re
from collections.abc import Collection, Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path

from leakbench.catalog.names import local_path
from leakbench.errors import LeakbenchError
from leakbench.masking import mask
from leakbench.measure.containment import run_contained, workload_environment
from leakbench.measure.failures import describe_exit
from leakbench.model.terms import DEFAULT_TIMEOUT_S, Device
from leakbench.repro.pins import installed_first
from leakbench.stacks import Stack
from leakbench.stacks.modules import extension_modules, extensions_of, name_of, top_modules

_MOST_NAMED = 3
_LONGEST_ERROR = 300
# It stops at the first failure, which the last of its marks then describes.
_TRY_IMPORTS = """
import os, sys
for name in sys.argv[1:]:
    print("\\nleakbench-import", name, "", flush=True)
    try:
        __import__(name)
    except BaseException as error:
        print("\\nleakbench-import", name, type(error).__name__ + ":", *str(error).split(), flush=True)
        os._exit(1)
os._exit(0)
"""


def problems_with_extensions(stack: Stack, imported_files: Collection[str]) -> list[str]:
    """`imported_files` are the paths of the extension modules that the tests' processes had loaded."""
    imported = set(map(os.path.realpath, imported_files))
    problems = []
    for package, extensions in _local_extensions(stack):
        unused = sorted(name for name, file in extensions.items() if os.path.realpath(file) not in imported)
        if not unused:
            continue
        if failure := _import_failure(stack, unused):
            problems.append(
                f"A compiled module of {package} was built, but {failure}. The tests cannot have run it. "
                "Correct its build, or add what it needs to the stack."
            )
        elif len(unused) == len(extensions):
            problems.append(_never_imported(stack, package, unused))
    return problems


def _never_imported(stack: Stack, package: str, modules: list[str]) -> str:
    named = ", ".join(modules[:_MOST_NAMED]) + (" and others" if len(modules) > _MOST_NAMED else "")
    remedy = "Select tests that use it, and unset any setting that makes it fall back to Python."
    if not stack.built:
        remedy += " If its source folder hides the installed build, sweep with `--with .` instead."
    return (
        f"The tests never imported a compiled module of {package} ({named}), so none of its compiled code "
        f"was checked. {remedy}"
    )


def _local_extensions(stack: Stack) -> Iterator[tuple[str, dict[str, Path]]]:
    path = installed_first(stack)
    for package in stack.packages:
        if not package.is_local:
            continue
        installed = next(
            (
                distribution
                for distribution in distributions(path=path)
                if name_of(distribution) == package.name
            ),
            None,
        )
        if installed is None:
            continue
        if stack.built:
            if package.name in stack.names.values():  # and not one of its dependencies
                yield package.name, extensions_of(installed)
        elif project := _project_around_the_tests(installed):
            yield package.name, extensions_of(installed) or _built_in_place(installed, project)


def _project_around_the_tests(installed: Distribution) -> Path | None:
    """A user's own interpreter may also hold local packages that have nothing to do with these tests."""
    try:
        url = str(json.loads(installed.read_text("direct_url.json") or "{}").get("url", ""))
    except ValueError:
        return None
    project = local_path(url).resolve() if url.startswith("file:") else None
    return project if project and Path.cwd().is_relative_to(project) else None


def _built_in_place(installed: Distribution, project: Path) -> dict[str, Path]:
    """An editable install does not list the binaries that it leaves among the sources."""
    if "__editable__" not in (installed.read_text("RECORD") or ""):
        return {}
    extensions: dict[str, Path] = {}
    for root in (project, project / "src"):
        for module in top_modules(installed):
            files = [*root.glob(f"{module}.*so"), *root.glob(f"{module}/**/*.so")]
            newest_last = sorted(files, key=lambda file: file.stat().st_mtime)  # of several Pythons' builds
            extensions |= extension_modules(root, [str(file.relative_to(root)) for file in newest_last])
    return extensions


def _import_failure(stack: Stack, modules: list[str]) -> str | None:
    argv = [str(stack.python), "-c", _TRY_IMPORTS, *modules]
    try:
        completed = run_contained(argv, workload_environment(stack.env, Device.CPU), DEFAULT_TIMEOUT_S)
    except LeakbenchError as error:
        return f"importing it had to be stopped ({str(error).rstrip('.')})"
    if completed.returncode == 0:
        return None
    marks = re.findall(r"(?m)^leakbench-import (\S+) (.*)", mask(completed.output))
    module, error_text = marks[-1] if marks else (modules[0], "")
    cause = error_text[:_LONGEST_ERROR] or f"Python {describe_exit(completed.returncode)}"
    return f"{module} cannot be imported ({cause})"
