"""A bisection's answer in plain words."""

from leakbench.bisection.run import Bisection, in_order
from leakbench.bisection.search import Conclusion, Side
from leakbench.catalog.names import same_package
from leakbench.model.terms import Verdict
from leakbench.results import Result
from leakbench.results.packages import package_changes
from leakbench.text.describe import local_code, outcome_text

_MOST_NAMED = 8


def summarise(bisection: Bisection, package: str) -> list[str]:
    """The conclusion comes last."""
    lines = [f"Skipped {release}: {reason}" for release, reason in bisection.skipped.items()]
    lines += dict.fromkeys(text for _, result in bisection.measured for text in local_code(result))
    answer = bisection.answer
    if answer.before is None or answer.after is None:
        return [
            *lines,
            f"Fewer than two releases of {package} could be judged, so there is nothing to compare.",
        ]
    before, after = answer.before, answer.after
    sides = [_side(bisection, side) for side in (before, after)]
    if answer.conclusion is Conclusion.ENDS_AGREE:
        return [
            *lines,
            f"Both ends agree: {package} {sides[0]}, and {sides[1]}. Try a wider range with --from and --to.",
        ]
    if answer.conclusion is Conclusion.UNCONFIRMED:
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


def _side(bisection: Bisection, side: Side[str, Verdict]) -> str:
    return f"{side.release} is {outcome_text(bisection.result_of(side.release))}"


def _conclusion(before: Side[str, Verdict], after: Side[str, Verdict], package: str) -> str:
    if Verdict.LEAK not in (before.value, after.value):
        change = f"The verdict went from {before.value} to {after.value}"
    else:
        change = "The leak was " + ("introduced" if after.value is Verdict.LEAK else "fixed")
    return f"{change} between {package} {before.release} and {after.release}. A second run confirmed both."


def _caveats(
    bisection: Bisection, before: Side[str, Verdict], after: Side[str, Verdict], package: str
) -> list[str]:
    caveats = []
    span = in_order(before.release), in_order(after.release)
    if between := [release for release in bisection.skipped if span[0] < in_order(release) < span[1]]:
        caveats.append(f"The change may be in a release that was skipped: {', '.join(between)}.")
    results = bisection.result_of(before.release), bisection.result_of(after.release)
    return [*caveats, *other_packages(*results, package)]


def other_packages(before: Result, after: Result, package: str) -> list[str]:
    """A sentence if any package but `package` differs between the two results."""
    changes = package_changes(before, after)
    moved = [
        f"{change.name} from {change.before or 'absent'} to {change.after or 'absent'}"
        for change in changes or ()
        if not same_package(change.name, package)
    ]
    if not moved:
        return []
    more = f" and {len(moved) - _MOST_NAMED} more" if len(moved) > _MOST_NAMED else ""
    return [f"Other packages had to change with it: {', '.join(moved[:_MOST_NAMED])}{more}."]
