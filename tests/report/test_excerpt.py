import builtins
import symtable

import pytest

from leakbench.catalog import load_cases
from leakbench.repro.excerpt import excerpt

SOURCE = '''#!/usr/bin/env python
# /// script
# dependencies = ["numpy"]
# ///
"""What it does."""

from __future__ import annotations

import json
import sqlite3  # loaded first on purpose
from os import getcwd, getpid

SIZE = 3; OTHER = 4
UNUSED = getcwd()
json.encoder.FLOAT_REPR = str


# Why the helper exists.
@staticmethod
def helper():
    return SIZE + getpid()


def wanted():
    helper()


def unwanted():
    return UNUSED


if __name__ == "__main__":
    unwanted()
'''


def test_roots_keep_what_they_use_and_what_runs_for_its_effect():
    cut = excerpt(SOURCE, ["wanted"])

    assert cut.futures == ("from __future__ import annotations",)
    assert cut.code == (
        "# What it does.\n\nimport json\nimport sqlite3  # loaded first on purpose\nfrom os import getpid\n\n"
        "SIZE = 3; OTHER = 4\njson.encoder.FLOAT_REPR = str\n\n"
        "# Why the helper exists.\n@staticmethod\ndef helper():\n    return SIZE + getpid()\n\n"
        "def wanted():\n    helper()\n"
    )


def test_a_whole_file_loses_only_its_main_block_and_script_header():
    code = excerpt(SOURCE).code

    assert "def unwanted" in code
    assert "__main__" not in code
    assert "///" not in code


def test_the_else_of_a_main_block_stays():
    assert excerpt("if __name__ == '__main__':\n    a = 1\nelse:\n    a = 2\n").code == "a = 2\n"


@pytest.mark.parametrize("case", load_cases()[0], ids=lambda case: case.name)
def test_no_variant_of_a_case_loses_a_name_that_it_uses(case):
    source = case.workload.read_text()
    for name, variant in case.spec.variants.items():
        code = excerpt(source, [variant.function or name]).code
        table = symtable.symtable(code, name, "exec")
        defined = {
            symbol.get_name()
            for symbol in table.get_symbols()
            if symbol.is_assigned() or symbol.is_imported()
        }
        assert {variant.function or name, *globals_read(table)} <= defined | set(dir(builtins))


def globals_read(table):
    own = {
        symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()
    }
    return own.union(*map(globals_read, table.get_children()))
