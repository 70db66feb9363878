"""Reads the name of the package that a commit builds, without running any of its code."""

import ast
import configparser

import msgspec

from leakbench.catalog.names import PACKAGE
from leakbench.errors import UsageError
from leakbench.stacks.checkout import PROJECT_FILES
from leakbench.stacks.repository import Commit, Repository


def stated_name(repository: Repository, commit: Commit) -> str | None:
    """None if only a build can tell."""
    if not set(PROJECT_FILES) & set(repository.project_files(commit.hash)):
        raise UsageError(
            f"{repository.root / repository.subdirectory} has no pyproject.toml or setup.py at commit "
            f"{commit.short}. Give --repo the folder that has one."
        )
    readers = {"pyproject.toml": _in_pyproject, "setup.cfg": _in_setup_cfg, "setup.py": _in_setup_py}
    for file, read in readers.items():
        name = read(repository.project_file(commit.hash, file))
        if isinstance(name, str) and PACKAGE.fits(name):
            return name
    return None


def _in_pyproject(text: str) -> object:
    try:
        document = msgspec.toml.decode(text)
        table = document.get("project") or document.get("tool", {}).get("poetry", {})
        return table.get("name")
    except (msgspec.DecodeError, AttributeError):
        return None


def _in_setup_cfg(text: str) -> object:
    settings = configparser.ConfigParser(interpolation=None)
    try:
        settings.read_string(text)
    except configparser.Error:
        return None
    return settings.get("metadata", "name", fallback=None)


def _in_setup_py(text: str) -> object:
    """The `name` that is passed to setup(), as a string or as a variable that holds one."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return None
    constants = {}
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant):
            constants[ast.unparse(statement.targets[0])] = statement.value.value
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "setup":
            for keyword in node.keywords:
                if keyword.arg == "name" and isinstance(keyword.value, ast.Constant):
                    return keyword.value.value
                if keyword.arg == "name":
                    return constants.get(ast.unparse(keyword.value))
    return None
