"""Curves as a PNG, and the choice of curves for a report."""

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence

from matplotlib.figure import Figure

from leakbench.masking import mask
from leakbench.results import Result, Watched
from leakbench.text import describe
from leakbench.text.curves import Curve, curves_over_time, from_zero, live_curve, seen_curve, signal_curve
from leakbench.units import byte_unit, time_unit
from leakbench.wording import counted, plural

_COLOURS = ("#c4301c", "#1769aa", "#8a6d00", "#2e7d32", "#7b3fa0", "#555555")
_MARKERS = "os^Dv"  # so that colour is not the only difference
_MOST_MARKERS = 12
_LIVE_GROWTH = "growth of live memory"


def picture(result: Result, control: Result | None, scrub: Callable[[str], str]) -> bytes:
    """A leak against its control, or what `top` shows against what is really live."""
    assert result.series and result.judgement
    runs = [(scrub(result.variant), result.series, False)]
    if control and control.series and control.verdict:
        runs.append((scrub(f"{control.variant} (control)"), control.series, True))
    leaks = result.judgement.leaks
    in_bytes = not leaks or any(finding.unit == "bytes" for finding in leaks)
    if not leaks:
        curves = [
            Curve(f"{name}: resident, as top shows it", from_zero(seen_curve(series)), dashed)
            for name, series, dashed in runs
        ]
        curves.append(
            Curve(f"{runs[0][0]}: live, after gc.collect() and malloc_trim()", live_curve(result.series))
        )
        y_label = "growth of all processes"
    elif in_bytes:
        curves = [Curve(name, live_curve(series), dashed) for name, series, dashed in runs]
        y_label = _LIVE_GROWTH
    else:
        curves = [Curve(name, signal_curve(series, leaks[0].signal), dashed) for name, series, dashed in runs]
        y_label = f"growth in {leaks[0].unit}"
    subject = f"{result.library} {result.release or ''}".strip() if result.library else result.name
    title = f"{subject}: {describe.verdict_text(result)}, {describe.rate_text(result)}"
    x_label = plural(result.step.name)
    return draw(curves, scrub(title), scrub(x_label), y_label, in_bytes)


def picture_of_several(results: Sequence[Result], count: int) -> bytes:
    curves = [
        Curve(
            f"{result.name} {result.release or ''}".strip() + f": {result.verdict}",
            live_curve(result.series),
            result.control,
        )
        for result in results
        if result.series
    ]
    title = counted(count, "result")
    if count > len(results):
        title += f", of which these are the first {len(results)}"
    return draw(curves, title, "steps", _LIVE_GROWTH)


def picture_of_watched(run: Watched) -> bytes:
    assert run.series
    unit, size = time_unit(run.duration_s)
    title = f"leakbench watch: {describe.verdict_text(run)}"
    if run.running:
        title += " so far"
    return draw(
        curves_over_time(run.series, size),
        title,
        f"time ({unit}s)",
        "all processes, shared memory counted once",
    )


def draw(curves: Sequence[Curve], title: str, x_label: str, y_label: str, in_bytes: bool = True) -> bytes:
    """Values in bytes are scaled, and their unit is added to `y_label`."""
    largest = max((abs(y) for curve in curves for _, y in curve.points), default=0)
    unit, size = byte_unit(largest if in_bytes else 0)
    figure = Figure(figsize=(8, 4.5), dpi=120, layout="constrained")
    axes = figure.subplots()
    lines = []
    for index, curve in enumerate(curves):
        lines += axes.plot(
            [x for x, _ in curve.points],
            [y / size for _, y in curve.points],
            color=_COLOURS[index % len(_COLOURS)],
            linestyle="--" if curve.dashed else "-",
            marker=_MARKERS[index % len(_MARKERS)],
            markersize=4,
            markevery=max(1, len(curve.points) // _MOST_MARKERS),
        )
    # Names are the user's text, so a dollar sign must not start a formula.
    axes.set_title(textwrap.fill(mask(title), 80, max_lines=2), parse_math=False)
    axes.set_xlabel(mask(x_label), parse_math=False)
    axes.set_ylabel(f"{y_label} ({unit})" if in_bytes else y_label, parse_math=False)
    for text in axes.legend(lines, [mask(curve.label)[:80] for curve in curves]).get_texts():
        text.set_parse_math(False)
    axes.ticklabel_format(style="plain", useOffset=False)
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format="png", metadata={"Software": None})
    return image.getvalue()
