"""docs/cases.md keeps up with the schema."""

import re
from pathlib import Path

import pytest

from leakbench.catalog import schema

PAGE = Path(__file__).parents[2] / "docs" / "cases.md"
# Other files that users write have tables too.
TABLES = [table for table in schema.TomlTable.__subclasses__() if table.__module__ == schema.__name__]


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.__name__)
def test_one_table_lists_exactly_the_keys(table):
    blocks = PAGE.read_text().split("\n\n")
    documented = [set(re.findall(r"^\| `(\w+)` \|", block, re.MULTILINE)) for block in blocks]
    assert set(table.__struct_fields__) in documented
