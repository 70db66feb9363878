"""Reads and validates cases. A case is a folder with a `case.toml`; nothing else registers it."""

from leakbench.catalog.case import Case
from leakbench.catalog.find import (
    case_folders,
    case_of,
    function_target,
    load_case,
    load_cases,
    own_spec,
    read_case,
)
from leakbench.catalog.schema import Evidence, KnownCommit, Step
from leakbench.catalog.target import Expectation, Library, StackSpec, Target, Unreleased
