"""A case, and how its layers of settings combine into targets."""

from pathlib import Path

from msgspec import UNSET, Struct, structs
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from leakbench.catalog.schema import CaseFile, Expect, Install, Layer, Pin, Variant
from leakbench.catalog.target import Expectation, Library, StackSpec, Target, Unreleased
from leakbench.errors import UsageError
from leakbench.model.terms import Device, Verdict
from leakbench.wording import unknown

DEFAULT_PYTHON = "3.11"
NOT_LEAK = (Verdict.BOUNDED, Verdict.RECLAIMABLE, Verdict.FLAT)


class Case(Struct, frozen=True):
    name: str
    folder: Path
    spec: CaseFile
    follows_commits: bool = False  # it is measured on a repository's commits, so its pins are set aside

    @property
    def workload(self) -> Path:
        return self.folder / "workload.py"

    @property
    def main_variant(self) -> str:
        """The variant that stands for the case: `reported`, or else the first that is not a control."""
        variants = self.spec.variants
        return min(variants, key=lambda name: (name != "reported", variants[name].control))

    @property
    def pins_releases(self) -> bool:
        """False for a case that can only follow a repository's commits."""
        return all(self.releases(variant) for variant in self.spec.variants)

    def variant(self, name: str) -> Variant:
        if name not in self.spec.variants:
            raise UsageError(f"{self.name} has {unknown('variant', name, self.spec.variants)}")
        return self.spec.variants[name]

    def library(self, variant: str) -> str:
        return self.variant(variant).library or self.spec.library

    def releases(self, variant: str) -> list[str]:
        """The pinned releases on which the variant runs, oldest first."""
        if self.follows_commits:
            return []
        return self._usable_pins(variant)

    def devices(self, variant: str) -> tuple[Device, ...]:
        return self.variant(variant).devices or tuple(dict.fromkeys([Device.CPU, *self.spec.devices]))

    def control_of(self, variant: str) -> str | None:
        """The variant that does the same work without the growth."""
        if self.variant(variant).control:
            return None
        controls = (name for name, other in self.spec.variants.items() if other.control)
        return self.variant(variant).against or next(controls, None)

    def targets(self, devices: tuple[Device, ...] = (Device.CPU,)) -> list[Target]:
        """Every variant on every pinned release."""
        return [
            self.target(variant, release, device)
            for variant in self.spec.variants
            for device in self.devices(variant)
            if device in devices
            for release in self.releases(variant)
        ]

    def target(self, variant: str, release: str | None = None, device: Device = Device.CPU) -> Target:
        """The default release is the newest pinned one. An unpinned release uses the nearest pin's stack.

        A case that pins none, or that follows commits, gives a target with no release.
        """
        settings = self.variant(variant)
        pins = self._pins(variant)
        if self.follows_commits:
            release = None
        elif pins and not release:
            release = self._usable_pins(variant)[-1]
        layer = _flatten(
            self.spec.stack,
            self._layer_of(variant, release),
            self.spec.devices.get(device, Layer()),
            settings.stack,
        )
        stack = _stack(layer, self.library(variant), release, self.commit_of(variant, release))
        return Target(
            case=self.name,
            variant=variant,
            file=self.workload,
            function=settings.function or variant,
            device=device,
            library=self.library(variant),
            release=release,
            step=settings.step or self.spec.step,
            steps=settings.steps or self.spec.steps,
            stack=stack,
            stack_in_case=stack,
            env=layer.env,
            requires=settings.requires,
            kernels=layer.kernels or "",
            control=settings.control,
            expectation=_expectation(settings, release, device, release in pins),
            skip=self._skip(variant, release, device),
        )

    def commit_of(self, variant: str, release: str | None) -> str | None:
        """The commit that a pinned release names. Other releases may borrow its layer, but never this."""
        pins = self._pins(variant).items()
        return next((pin.commit for name, pin in pins if release and Version(name) == Version(release)), None)

    def _pins(self, variant: str) -> dict[str, Pin]:
        return self.variant(variant).releases or self.spec.releases

    def _usable_pins(self, variant: str) -> list[str]:
        only = self.variant(variant).only
        return sorted((pin for pin in self._pins(variant) if _within(pin, only)), key=Version)

    def _layer_of(self, variant: str, release: str | None) -> Layer:
        pins = self._pins(variant)
        if release is None:
            return pins[self._usable_pins(variant)[-1]] if pins else Layer()
        try:
            wanted = Version(release)
        except InvalidVersion:
            example = next(reversed(pins), "1.6.2")
            raise UsageError(f"{release!r} is not a release. Write a version, such as {example}.") from None
        return pins[_nearest(wanted, list(pins))] if pins else Layer()

    def _skip(self, variant: str, release: str | None, device: Device) -> str | None:
        settings = self.variant(variant)
        if device not in (*self.devices(variant), *settings.on_request):
            return f"It runs only with --device {self.devices(variant)[0]}."
        if release and not _within(release, settings.only):
            return f"It runs only on {self.library(variant)} {settings.only}."
        return None


def _within(release: str | None, releases: str) -> bool:
    if release is None:  # a commit is in no range of releases, other than that of them all
        return not releases
    return SpecifierSet(releases).contains(release, prereleases=True)


def _nearest(wanted: Version, pins: list[str]) -> str:
    """The pin that shares most of the version's leading numbers; among those, the closest."""

    def distance(pin: str) -> tuple[bool, list[int]]:
        numbers, target = ((*version.release, 0, 0, 0)[:4] for version in (Version(pin), wanted))
        return Version(pin) != wanted, [abs(a - b) for a, b in zip(numbers, target, strict=True)]

    ordered = sorted(pins, key=Version)
    older = [pin for pin in ordered if Version(pin) <= wanted]
    return min(older[-1:] + ordered[len(older) :][:1], key=distance)


def _flatten(*layers: Layer) -> Layer:
    flat = Layer()
    for layer in layers:
        values = {key: getattr(layer, key) for key in Layer.__struct_fields__}
        changes = {key: value for key, value in values.items() if value is not None}
        flat = structs.replace(flat, **changes | {"env": flat.env | layer.env})
    return flat


def _stack(layer: Layer, library: str, release: str | None, commit: str | None) -> StackSpec:
    install = layer.install or Install()
    kind = StackSpec if release else Unreleased
    return kind(
        python=layer.python or DEFAULT_PYTHON,
        frozen=layer.frozen,
        conda=layer.conda or (),
        pypi=layer.pypi or (),
        excludes=layer.excludes or (),
        library=Library(
            package=install.package or library,
            version=release,
            index=install.index,
            dependencies=install.dependencies,
            repository=install.repository or UNSET,
            commit=commit or UNSET,
        ),
    )


def _expectation(variant: Variant, release: str | None, device: Device, pinned: bool) -> Expectation | None:
    on_cuda = device is Device.CUDA
    verdicts = _expected((on_cuda and variant.cuda.expect) or variant.expect, release)
    if not verdicts and not variant.control:
        return None
    observed = not on_cuda or (variant.cuda.gpu is not None and _within(release, variant.cuda.releases))
    # Names of holders and functions change between releases, so evidence applies only to pinned releases on
    # the CPU, where it was recorded.
    recorded = pinned and not on_cuda and growth_of(variant) in verdicts
    return Expectation(verdicts or NOT_LEAK, observed, variant.evidence if recorded else None)


def growth_of(variant: Variant) -> Verdict | None:
    """Returns the verdict that the variant's evidence describes: leak if it ever expects one, or bounded."""
    expects = variant.expect.values() if isinstance(variant.expect, dict) else [variant.expect]
    verdicts = {verdict for expect in expects for verdict in _expected(expect, "0")}
    return next((verdict for verdict in (Verdict.LEAK, Verdict.BOUNDED) if verdict in verdicts), None)


def _expected(expect: Expect | None, release: str | None) -> tuple[Verdict, ...]:
    if isinstance(expect, dict):
        expect = next((value for span, value in expect.items() if _within(release, span)), None)
    return (expect,) if isinstance(expect, Verdict) else expect or ()
