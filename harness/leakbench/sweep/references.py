"""The outcome of a test that leaks references alone, and its report."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from leakbench.masking import mask
from leakbench.report.folder import ISSUE, RESULT, write_files
from leakbench.repro.script import MARK
from leakbench.results.stored import result_file
from leakbench.results.sweeps import Keeper, Outcome, Status, Test, without_parameters
from leakbench.screening import LeakedReferences
from leakbench.stacks import Stack
from leakbench.text.markdown import block, code, plain
from leakbench.wording import counted

_MOST_NAMED = 3
_MOST_TESTS = 10
_WHY_IT_MATTERS = (
    "No memory grows in the test, because it uses the same object in every run. In a program that makes a "
    "new one each time, that object is never freed. Look for a missing Py_DECREF, or a Py_INCREF too many. "
    "If the object is a type, see whether its tp_dealloc releases the type."
)


def outcome_of(test: Test, leaked: Sequence[LeakedReferences]) -> Outcome:
    sentences = [_sentence(references) for references in leaked[:_MOST_NAMED]]
    return Outcome(
        id=test.id,
        status=Status.LEAK,
        reason=mask(" ".join(sentences)),
        keeper=Keeper.LIBRARY,
        culprits=tuple(dict.fromkeys(mask(_culprit(test, references)) for references in leaked)),
    )


def _sentence(leaked: LeakedReferences) -> str:
    if leaked.per_run >= 1:
        rate = f"{counted(round(leaked.per_run), 'reference')} per run"
    else:
        rate = f"1 reference in {round(1 / leaked.per_run)} runs"
    if leaked.owner == "everyone":
        what = f"{leaked.path}, of type {leaked.type}"
    elif leaked.type == "type":
        what = f"the type {leaked.path}"
    elif leaked.path:
        what = f"an object of type {leaked.type}, which is reached from {leaked.path}"
    else:
        what = f"an object of type {leaked.type}, which no module leads to"
    lead = (
        f" Its count rises during calls of {', '.join(leaked.calls[:_MOST_NAMED])}." if leaked.calls else ""
    )
    return f"It leaks {rate} to {what}.{lead}"


def _culprit(test: Test, leaked: LeakedReferences) -> str:
    """A library's own object names the leak. Any other only happens to be the one that the test passed."""
    if leaked.owner == "library":
        return f"references to {leaked.path}"
    what = leaked.path if leaked.owner == "everyone" else leaked.type
    where = leaked.calls[0] if len(leaked.calls) == 1 else without_parameters(test.id)
    return f"references to {what} in {where}"


def write_report(outcomes: Sequence[Outcome], command: str, stack: Stack, out: Path) -> str:
    """Returns the title. `command` runs the first of the tests."""
    first = outcomes[0]
    title = f"Leaked {first.culprits[0]}"
    tests = [f"- {code(outcome.id)}" for outcome in outcomes[:_MOST_TESTS]]
    packages = [f"{package.name}=={package.version}" for package in stack.packages if package.index == "pypi"]
    parts = [
        f"# {plain(title)}",
        f"The test {code(first.id)} was repeated. {plain(first.reason)}",
        _WHY_IT_MATTERS,
        "To see it, run the test's code in a loop, and print `sys.getrefcount` of that object after each "
        "round. This runs the test once:",
        block(command, "sh"),
        f"It shows in {counted(len(outcomes), 'test')}:",
        "\n".join(tests),
        "<details><summary>Versions</summary>",
        block("\n".join([f"Python {stack.python_version}", *packages])),
        "</details>",
        f"<sub>{MARK}</sub>",
    ]
    no_samples = msgspec.json.encode(result_file([])) + b"\n"
    write_files(out, {ISSUE: ("\n\n".join(parts) + "\n").encode(errors="replace"), RESULT: no_samples})
    return title
