"""memory.png: a leak against its control, or what `top` shows against what is really live."""

from leakbench.report.evidence import Evidence
from leakbench.report.gauges import leak_findings
from leakbench.report.plot import Curve, draw_curves
from leakbench.report.scrub import Scrubber
from leakbench.results import describe
from leakbench.verdict.curves import from_zero, live_curve, seen_curve, signal_curve
from leakbench.wording import counted


def picture(evidence: Evidence, scrub: Scrubber) -> bytes:
    result, control = evidence.result, evidence.control
    assert result.series
    runs = [(scrub(str(result.variant)), result.series, False)]
    if control and control.series and control.verdict:
        runs.append((scrub(f"{control.variant} (control)"), control.series, True))
    leaks = leak_findings(result)
    in_bytes = not leaks or any(finding.unit == "bytes" for finding in leaks)
    if not leaks:
        curves = [
            Curve(f"{name}: resident, as top shows it", from_zero(seen_curve(series)), dashed)
            for name, series, dashed in runs
        ]
        curves.append(Curve(f"{runs[0][0]}: live, after collecting and trimming", live_curve(result.series)))
        y_label = "growth of all processes"
    elif in_bytes:
        curves = [Curve(name, live_curve(series), dashed) for name, series, dashed in runs]
        y_label = "live memory since the first collection"
    else:
        curves = [Curve(name, signal_curve(series, leaks[0].signal), dashed) for name, series, dashed in runs]
        y_label = f"growth in {leaks[0].unit}"
    subject = f"{result.library} {result.release or ''}".strip() if result.library else result.name
    title = f"{subject}: {describe.verdict_text(result)}, {describe.rate_text(result)}"
    x_label = counted(2, result.step.name).partition(" ")[2]
    return draw_curves(curves, scrub(title), scrub(x_label), y_label, in_bytes)
