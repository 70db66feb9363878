"""Turns the text of `case.toml` into a `CaseFile`, or says which key is wrong and how to mend it."""

from collections.abc import Callable

import msgspec
from msgspec import structs
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from leakbench.catalog.case import growth_of
from leakbench.catalog.names import (
    COMMIT,
    CONDA,
    IDENTIFIER,
    PACKAGE,
    PYTHON,
    REPOSITORY,
    VERSION,
    Form,
    check_requirement,
)
from leakbench.catalog.schema import CaseFile, Layer, Pin, Variant
from leakbench.catalog.shape import check_word, convert, join_keys
from leakbench.errors import UsageError
from leakbench.model.terms import Device, Index

_FUNCTION = Form(r"[^\W\d]\w*", "a function's name")
_MODULE = Form(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", "a module's name")
_VARIABLE = Form(r"[A-Za-z_]\w*", "an environment variable's name")
_VALUE = Form(r"[^\0]*", "an environment variable's value")


def parse_case(content: bytes) -> CaseFile:
    try:
        document = msgspec.toml.decode(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError("it is not UTF-8. Save it with that encoding.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"it is not valid TOML: {error}.") from None
    case = convert(document, CaseFile)
    _check_case(case)
    return _in_lower_case(case)


def _in_lower_case(case: CaseFile) -> CaseFile:
    """Pillow and pillow are one library, with one timeline."""
    variants = {
        name: structs.replace(variant, library=variant.library and variant.library.lower())
        for name, variant in case.variants.items()
    }
    return structs.replace(case, library=case.library.lower(), variants=variants)


def _check_case(case: CaseFile) -> None:
    _at("library", PACKAGE.check, case.library)
    _check_layer(case.stack, "stack")
    _check_releases(case.releases, "releases")
    _at("broken", _check_version, *case.broken)
    for device, layer in case.devices.items():
        _check_layer(layer, f"devices.{device}")
    _at("variants", IDENTIFIER.check, *case.variants)
    for name, variant in case.variants.items():
        _check_variant(variant, case, f"variants.{name}")


def _check_variant(variant: Variant, case: CaseFile, key: str) -> None:
    _check_layer(variant.stack, f"{key}.stack")
    for name, expect in (("expect", variant.expect), ("cuda.expect", variant.cuda.expect)):
        _at(f"{key}.{name}", _check_range, *expect if isinstance(expect, dict) else ())
    _at(f"{key}.cuda.releases", _check_range, variant.cuda.releases)
    _at(f"{key}.only", _check_range, variant.only)
    _at(f"{key}.function", _FUNCTION.check, variant.function)
    _at(f"{key}.requires", _MODULE.check, *variant.requires)
    _at(f"{key}.library", PACKAGE.check, variant.library)
    if (evidence := variant.evidence) is not None:
        if not (evidence.holder or evidence.lost or evidence.function or evidence.cause):
            raise UsageError(f"{key}.evidence is empty. Give one of its keys, or remove it.")
        if growth_of(variant) is None:
            raise UsageError(f'{key}.evidence needs an expect of "leak" or "bounded". Add one, or remove it.')
    if variant.against is not None:
        check_word(variant.against, case.variants, f"{key}.against", "variant")
    if variant.library is not None and not variant.releases:
        raise UsageError(
            f"{key}.releases is missing. A variant with its own library must list that library's releases."
        )
    _check_releases(variant.releases or {}, f"{key}.releases")
    for name, known in (("began_in", variant.began_in), ("fixed_in", variant.fixed_in)):
        if known is not None:
            _at(f"{key}.{name}.commit", COMMIT.check, known.commit)
    pins = variant.releases or case.releases
    if pins and not list(SpecifierSet(variant.only).filter(pins, prereleases=True)):
        raise UsageError(
            f"{key}.only leaves no pinned release. Widen the range, or add a release that is inside it."
        )
    devices = variant.devices or (Device.CPU, *case.devices)
    if both := [device for device in variant.on_request if device in devices]:
        raise UsageError(
            f"{key}.on_request names {both[0]}, on which the variant runs anyway. Leave it out of `devices`."
        )
    for release, pin in pins.items():
        for device in (*devices, *variant.on_request) if pin.commit else ():
            layers = (variant.stack, case.devices.get(device, Layer()), pin, case.stack)
            install = next((layer.install for layer in layers if layer.install), None)
            if not (install and install.repository):
                raise UsageError(
                    f"{key} has no install.repository on {device}, and its release {release} names a commit. "
                    "Give the repository that has that commit."
                )


def _check_releases(releases: dict[str, Pin], key: str) -> None:
    _at(key, _check_version, *releases)
    for release, pin in releases.items():
        _check_layer(pin, join_keys(key, release))
        _at(f"{join_keys(key, release)}.commit", COMMIT.check, pin.commit)
        if pin.commit and "+" in release:  # audit would answer for the release before the plus
            raise UsageError(
                f"{join_keys(key, release)} names a commit, so it cannot have a +. Write it as 1.2.post1."
            )


def _check_layer(layer: Layer, key: str) -> None:
    _at(f"{key}.python", PYTHON.check, layer.python)
    _at(f"{key}.conda", CONDA.check, *layer.conda or ())
    _at(f"{key}.pypi", check_requirement, *layer.pypi or ())
    _at(f"{key}.excludes", PACKAGE.check, *layer.excludes or ())
    _at(f"{key}.kernels", _check_capabilities, layer.kernels)
    if install := layer.install:
        _at(f"{key}.install.package", PACKAGE.check, install.package)
        _at(f"{key}.install.repository", REPOSITORY.check, install.repository)
        if install.repository and install.index is Index.CONDA:
            raise UsageError(f"{key}.install names both a repository and conda-forge. Keep one of them.")
    _at(f"{key}.env", _VARIABLE.check, *layer.env)
    _at(f"{key}.env", _VALUE.check, *layer.env.values())


def _check_version(text: str) -> None:
    VERSION.check(text)
    try:
        normal = Version(text)
    except ValueError:
        raise UsageError(f"{text!r} is not {VERSION.wanted}.") from None
    if "-" in text or "_" in text:  # asv revisions are named LIBRARY-VERSION, and split at the dash
        raise UsageError(f'write {text!r} as "{normal}".')


def _check_range(text: str) -> None:
    try:
        SpecifierSet(text)
    except ValueError:
        raise UsageError(f'{text!r} is not a range of releases such as ">=1.7,<2".') from None


def _check_capabilities(text: str) -> None:
    try:
        SpecifierSet(text)
    except ValueError:
        raise UsageError(f'{text!r} is not a range of compute capabilities such as ">=3.5,<8".') from None


def _at(key: str, check: Callable[[str], None], *texts: str | None) -> None:
    """Checks each text that is set, and names the key in what is wrong."""
    try:
        for text in texts:
            if text is not None:
                check(text)
    except UsageError as error:
        raise UsageError(f"{key}: {error}") from None
