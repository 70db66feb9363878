"""Gives each collected test the id under which it is stored and shown, which holds no secret."""

import ast
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from leakbench.masking import masker
from leakbench.masking.literals import learn_file, learn_literals, parse
from leakbench.masking.names import may_name_a_secret
from leakbench.results.sweeps import Test, without_parameters
from leakbench.screening import Screener, Stopped
from leakbench.sweep.extraction import FindParts
from leakbench.sweep.judging import SCREENING_TIMEOUT_S


def identify(screener: Screener) -> list[Test]:
    """An installed test's node id depends on where pytest started, so its path in site-packages is used."""
    tests = []
    for node_id, file, name in screener.listing().tests:
        _, installed, inner = file.rpartition("-packages/")
        path = inner if installed else node_id.partition("::")[0] or Path(file).name
        tests.append(Test(f"{path}::{name}", Path(file), name))
    learn_test_files([test.file for test in tests])
    _learn_parameters(screener, tests)
    return _with_masked_ids(tests)


def learn_test_files(files: Sequence[Path]) -> None:
    folders = {folder for file in set(files) for folder in file.parents}
    for file in sorted({*files, *(folder / "conftest.py" for folder in folders)}):
        learn_file(file)


def _learn_parameters(screener: Screener, tests: Sequence[Test]) -> None:
    """An id shows a parameter's value without its name, and the value may have come from anywhere."""
    by_function = defaultdict(list)
    for test in tests:
        if test.name != without_parameters(test.name):
            by_function[test.file, without_parameters(test.name)].append(test)
    for variants in by_function.values():
        for test in variants:
            values = _parameters(screener, test)
            for name, expression in values.items():
                with suppress(SyntaxError, ValueError):
                    learn_literals(ast.Dict([ast.Constant(name)], [_parsed(expression)]))
            if not any(map(may_name_a_secret, values)):
                break  # the other variants have the same names
    screener.renew()


def _parsed(expression: str) -> ast.expr:
    match parse(expression).body:
        case [ast.Expr(value=value)]:
            return value
    raise ValueError("the value has no source text")


def _parameters(screener: Screener, test: Test) -> dict[str, str]:
    try:
        parts = screener.ask(FindParts(str(test.file), test.name), SCREENING_TIMEOUT_S)
    except Stopped:
        return {}
    return {name: expression for name, (_, expression) in parts.values.items()}


def _with_masked_ids(tests: Sequence[Test]) -> list[Test]:
    """Ids that differed only in a secret are numbered. A digest would let anyone test a guess."""
    mask = masker()
    alike = defaultdict(set)
    for test in tests:
        alike[mask(test.id)].add(test.id)

    def order(test_id: str) -> tuple[list[str], str]:
        # By variable first, since each shard may be given its own value.
        return [found.kind for found in mask.find(test_id)], test_id

    public = {}
    for masked, ids in alike.items():
        for number, test_id in enumerate(sorted(ids, key=order), start=1):
            public[test_id] = masked if len(ids) == 1 else f"{masked} #{number}"
    return [Test(public[test.id], test.file, test.name) for test in tests]
