"""What every case that ships must have. Nothing here builds a stack or imports a workload."""

import ast
import re

import pytest

from leakbench.catalog import read_case
from leakbench.catalog.case import growth_of
from leakbench.catalog.find import BUILT_IN
from leakbench.model.terms import Device, Verdict
from support import ROOT

FOLDERS = sorted(folder for folder in BUILT_IN.iterdir() if folder.is_dir() and folder.name[0].isalpha())


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def case(request):
    return read_case(request.param)


def syntax_of(case):
    return ast.parse(case.workload.read_text(), feature_version=(3, 7))


def test_the_corpus_page_has_a_section_for_each_case_and_no_other():
    page = (ROOT / "docs" / "corpus.md").read_text()
    assert sorted(re.findall(r"^#+ `?([a-z0-9]+_\w+)`?$", page, re.MULTILINE)) == [
        folder.name for folder in FOLDERS
    ]


def test_a_reported_leak_records_its_evidence(case):
    variant = case.variant("reported")
    assert variant.evidence or growth_of(variant) is not Verdict.LEAK


def test_it_is_described(case):
    assert case.spec.title
    assert case.spec.workaround
    assert case.spec.source.startswith("https://") or case.spec.swept
    assert [name for name, variant in case.spec.variants.items() if not variant.about] == []


def test_its_readme_has_symptom_cause_workaround_and_source(case):
    readme = (case.folder / "README.md").read_text()
    assert {"Symptom", "Cause", "Workaround"} <= set(re.findall(r"^## (.+)$", readme, re.MULTILINE))
    assert case.spec.source in readme


def test_its_readme_runs_a_release_that_shows_the_symptom(case):
    """`run` takes the newest pinned release by default, which is often the one with the fix."""
    readme = (case.folder / "README.md").read_text()
    commands = re.findall(rf"leakbench run {case.name}\b(?!:)([^`\n]*)", readme)
    assert commands, "the README must say how to run the case"
    for options in commands:
        release = re.search(r"--release (\S+)", options)
        device = Device.CUDA if "--device cuda" in options else Device.CPU
        expected = case.target("reported", release and release[1], device).expectation
        assert Verdict.FLAT not in expected.verdicts or not expected.verified


def test_each_variant_has_its_function(case):
    functions = {node.name for node in syntax_of(case).body if isinstance(node, ast.FunctionDef)}
    assert {variant.function or name for name, variant in case.spec.variants.items()} <= functions


def test_its_workload_needs_neither_leakbench_nor_another_file(case):
    nodes = list(ast.walk(syntax_of(case)))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += ["." * node.level + (node.module or "") for node in nodes if isinstance(node, ast.ImportFrom)]
    assert [module for module in modules if module.startswith(("leakbench", "."))] == []
    assert list(case.folder.glob("*.py")) == [case.workload]


def test_the_reported_loop_has_a_control_or_a_fixed_release(case):
    expected = {case.target("reported", release).expectation for release in case.releases("reported")}
    assert case.control_of("reported") or len(expected) > 1


def test_everything_that_is_pinned_has_a_frozen_stack_and_an_expectation(case):
    for target in case.targets(devices=tuple(Device)):
        assert target.stack.frozen, target.name
        assert target.expectation, f"{target.name} on {target.release}"
        assert not (target.control and Verdict.LEAK in target.expectation.verdicts), target.name


def test_a_control_runs_on_the_devices_of_its_variant(case):
    for name in case.spec.variants:
        if control := case.control_of(name):
            assert case.variant(control).control, name
            assert case.library(control) == case.library(name), name
            assert set(case.devices(name)) <= set(case.devices(control)), name
