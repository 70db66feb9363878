"""A bisection's answer in plain words."""

from packaging.utils import canonicalize_name
from packaging.version import Version

from leakbench.bisection.run import Bisection
from leakbench.bisection.search import Outcome, Side
from leakbench.results import Result
from leakbench.results.describe import rate_text, verdict_text
from leakbench.terms import Verdict

_MOST_NAMED = 8


def summarise(bisection: Bisection, package: str) -> list[str]:
    """The conclusion comes last."""
    lines = [f"Stepped round {release}: {reason}" for release, reason in bisection.stepped_round.items()]
    answer = bisection.answer
    if answer.before is None or answer.after is None:
        return [
            *lines,
            f"Fewer than two releases of {package} could be judged, so there is nothing to compare.",
        ]
    before, after = answer.before, answer.after
    sides = [_side(bisection, side) for side in (before, after)]
    if answer.outcome is Outcome.ENDS_AGREE:
        return [*lines, f"Both ends agree: {package} {sides[0]}, and {sides[1]}. Widen --from and --to."]
    if answer.outcome is Outcome.UNCONFIRMED:
        return [
            *lines,
            f"The verdict seemed to change between {package} {before.release} and {after.release}, "
            "but a second run did not confirm it. Raise --steps, and try again.",
        ]
    return [
        *lines,
        *(f"{package} {side}." for side in sides),
        *_caveats(bisection, before, after, package),
        _conclusion(before, after, package),
    ]


def _side(bisection: Bisection, side: Side) -> str:
    result = bisection.result_of(side.release)
    return f"{side.release} is {verdict_text(result)}, {rate_text(result)}".removesuffix(", ")


def _conclusion(before: Side, after: Side, package: str) -> str:
    if Verdict.LEAK not in (before.verdict, after.verdict):
        change = f"The verdict went from {before.verdict} to {after.verdict}"
    else:
        change = "The leak was " + ("introduced" if after.verdict is Verdict.LEAK else "fixed")
    return f"{change} between {package} {before.release} and {after.release}. A second run confirmed both."


def _caveats(bisection: Bisection, before: Side, after: Side, package: str) -> list[str]:
    caveats = []
    span = Version(before.release), Version(after.release)
    if between := [release for release in bisection.stepped_round if span[0] < Version(release) < span[1]]:
        caveats.append(f"The change may lie in a release that was stepped round: {', '.join(between)}.")
    old, new = (_versions(bisection.result_of(side.release)) for side in (before, after))
    moved = [
        f"{name} {old.get(name, 'absent')} to {new.get(name, 'absent')}"
        for name in sorted((old | new).keys() - {canonicalize_name(package)})
        if old.get(name) != new.get(name)
    ]
    if moved:
        more = f" and {len(moved) - _MOST_NAMED} more" if len(moved) > _MOST_NAMED else ""
        caveats.append(f"Other packages had to change with it: {', '.join(moved[:_MOST_NAMED])}{more}.")
    return caveats


def _versions(result: Result) -> dict[str, str]:
    packages = result.environment.packages if result.environment else ()
    return {canonicalize_name(package.name): package.version for package in packages}
