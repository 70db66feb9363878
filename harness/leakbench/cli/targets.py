"""Turns the words of a command line into targets."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from leakbench.catalog import Case, Target, case_of, function_target, load_case, load_cases
from leakbench.catalog.names import PYTHON
from leakbench.errors import UsageError
from leakbench.model.terms import Device, Verdict


def python_version(python: str | None) -> str | None:
    return python if python and PYTHON.fits(python) else None


def interpreter_path(python: str | None) -> Path | None:
    if python is None or python_version(python):
        return None
    path = Path(python).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path) or shutil.which(python)
    if found is None:
        raise UsageError(f"--python {python} is not a program. Give the path of a Python interpreter.")
    return Path(found).absolute()


def names_a_file(text: str) -> bool:
    """A case's name has no dot and no slash."""
    return not set(text.partition(":")[0]).isdisjoint("./")


def check_with(requirements: Sequence[str] | None, python: str | None) -> None:
    if requirements and interpreter_path(python):
        raise UsageError(
            "--with cannot be combined with --python PATH, because leakbench installs nothing into your "
            "interpreter. Drop one, or give a version, as in --python 3.12."
        )


def own_target(text: str, device: Device, requirements: Sequence[str] | None, python: str | None) -> Target:
    check_with(requirements, python)
    return function_target(text, device, requirements or (), python_version(python))


def case_targets(case: Case, variant: str, release: str | None, device: Device) -> list[Target]:
    """Returns the named variant, or else all of them.

    If a release is named, "all" leaves out the variants that measure another library.
    """
    if release in case.spec.broken:
        raise UsageError(f"{case.spec.library} {release} cannot be measured: {case.spec.broken[release]}")
    if variant:
        return [case.target(variant, release, device)]
    followers = [
        name for name in case.spec.variants if not release or case.library(name) == case.spec.library
    ]
    return [_unless_on_request(case, case.target(name, release, device)) for name in followers]


def _unless_on_request(case: Case, target: Target) -> Target:
    if target.skip or target.device not in case.variant(target.variant).on_request:
        return target
    return structs.replace(target, skip=f"On {target.device} it runs only if you name it, as {target.name}.")


def run_targets(
    texts: Sequence[str], release: str | None, device: Device
) -> tuple[list[Target], list[UsageError]]:
    """Returns the targets for `run`, and an error for each case that cannot be read."""
    if not texts:
        if release:
            raise UsageError(
                "--release needs a case, because each case has its own library. Name a case: `leakbench "
                "list` shows them."
            )
        cases, errors = load_cases()
        cases = [case for case in cases if case.pins_releases]
        targets = [target for case in cases for target in case_targets(case, "", None, device)]
        return [target for target in targets if device is Device.CPU or not target.skip], errors
    targets = []
    for text in dict.fromkeys(texts):
        if names_a_file(text):
            raise UsageError(
                f"{text} is not the name of a case. For your own function, use `leakbench check`."
            )
        name, _, variant = text.partition(":")
        targets += case_targets(load_case(name), variant, release, device)
    return targets, []


def leaking_release(target: Target) -> str | None:
    """Returns the newest pinned release that is expected to leak, unless the target's own release is."""
    case = case_of(target)
    if case is None or target.skip:
        return None
    pins = [case.target(target.variant, release, target.device) for release in case.releases(target.variant)]
    leaking = [pin.release for pin in pins if pin.expectation and pin.expectation.verdicts == (Verdict.LEAK,)]
    return leaking[-1] if leaking and target.release not in leaking else None


def refuse_version_for_case(python: str | None) -> None:
    if python_version(python):
        raise UsageError(
            f"A case sets its own Python version, so --python {python} does not apply. Drop it, or give the "
            "path of an interpreter."
        )


def one_target(
    text: str,
    release: str | None = None,
    device: Device = Device.CPU,
    requirements: Sequence[str] | None = None,
    python: str | None = None,
) -> Target:
    """Parses `FILE.py:FUNCTION`, `CASE:VARIANT`, or `CASE`, which means the case's main variant."""
    if names_a_file(text):
        if release:
            raise UsageError(f"--release is for cases. For your own function write --with NAME=={release}.")
        return own_target(text, device, requirements, python)
    if requirements:
        raise UsageError("--with is for your own FILE.py:FUNCTION. A case's packages are in its case.toml.")
    refuse_version_for_case(python)
    name, _, variant = text.partition(":")
    case = load_case(name)
    return case_targets(case, variant or case.main_variant, release, device)[0]
