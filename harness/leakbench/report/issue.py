"""Renders issue.md. Every value goes through a filter that removes private text and escapes Markdown."""

from collections.abc import Callable
from typing import Any

import jinja2
from msgspec import structs
from packaging.version import Version

from leakbench.model.pools import POOLS
from leakbench.report import culprits, opening, wording
from leakbench.report.blame import blames_in_case
from leakbench.report.inputs import ReportInputs
from leakbench.report.masked import masked_kinds
from leakbench.repro.script import MARK
from leakbench.results import Result
from leakbench.results.runs import Environment
from leakbench.text import describe, markdown
from leakbench.text.describe import local_code
from leakbench.text.summary import summarise
from leakbench.units import format_bytes
from leakbench.wording import counted, each

LIMIT_CHARACTERS = 65_536  # of an issue's body on GitHub
_LONGEST_TEXT = 800
_MOST_ROWS = 30
_MOST_THREADS = 5
_LIVE_BLOCKS = "The memory counted here is in blocks that were never freed."
_AFTER_TRIMMING = "Each reading was taken after malloc_trim(0), which returns freed memory to the system."
_COUNTED = {
    **dict.fromkeys(["python_blocks", *(pool.live for pool in POOLS)], _LIVE_BLOCKS),
    "shared_memory": "This counts shared memory, which no allocator keeps for reuse.",
    "mapped": "This counts memory mappings that belong to neither malloc nor Python's allocator.",
    "mapped_resident": f"{_AFTER_TRIMMING} A library's own allocator is not ruled out.",
    "rss_anonymous": f"{_AFTER_TRIMMING} Without malloc's counter, fragmentation is not ruled out.",
    "cuda_driver": "This leaves out what PyTorch's allocator has reserved.",
}


def issue_text(inputs: ReportInputs, scrub: Callable[[str], str]) -> str:
    templates = templates_with(scrub)
    if not inputs.result.leaks:
        return templates.get_template("no_leak.md").render(_common(inputs) | _no_leak(inputs))
    template, values = templates.get_template("leak.md"), _common(inputs) | _leak(inputs)
    text = template.render(values, inline=True)
    return text if len(text.encode()) < LIMIT_CHARACTERS else template.render(values, inline=False)


def templates_with(scrub: Callable[[str], str]) -> jinja2.Environment:
    def clean(text: object, limit: int) -> str:
        return markdown.shortened(scrub(str(text)), limit)

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("leakbench.report"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(
        plain=lambda text, limit=_LONGEST_TEXT: markdown.plain(clean(text, limit)),
        prose=lambda text: markdown.prose(clean(text, _LONGEST_TEXT)),
        code=lambda text: markdown.code(clean(text, _LONGEST_TEXT)),
        link=lambda text: markdown.link(clean(text, 300)),
        block=lambda text, language="text", limit=LIMIT_CHARACTERS: markdown.block(
            clean(text, limit), language
        ),
    )
    return templates


def _common(inputs: ReportInputs) -> dict[str, Any]:
    result, control, case = inputs.result, inputs.control, inputs.case
    return {
        "mark": MARK,
        "masked": wording.what_was_masked(masked_kinds(inputs)),
        "result": result,
        "subject": wording.subject(result),
        "local_code": [*local_code(result), *wording.source_folders(inputs)][:_MOST_ROWS],
        "steps": counted(result.steps, result.step.name),
        "control": control if control and control.verdict else None,
        "control_text": control and _measured(control),
        "control_about": control and case and case.variant(str(control.variant)).about,
        "environment": _environment(inputs),
        "threads": _threads(inputs)[:_MOST_THREADS],
    }


def _no_leak(inputs: ReportInputs) -> dict[str, Any]:
    result = inputs.result
    return {
        "verdict": describe.verdict_text(result),
        "why": wording.why_not_a_leak(result),
        "rows": [row for row in summarise(result).rows if row.label not in ("to do", "code")][:_MOST_ROWS],
        "remedy": wording.remedy(result),
    }


def _leak(inputs: ReportInputs) -> dict[str, Any]:
    result, script, accused = inputs.result, inputs.reproduction, inputs.accused
    trials = [(f"on {accused}" if accused else "here", script.trial)] if script else []
    if accused and inputs.unaffected_trial:
        trials.append((f"on {accused.name} {inputs.unaffected_trial[0]}", inputs.unaffected_trial[1]))
    found, (lead, loop) = opening.as_in_the_script(inputs), opening.lead_and_loop(inputs)
    return {
        "title": opening.title(inputs),
        "reasons_not_to_file": wording.reasons_not_to_file(inputs),
        "blames": [inputs.bisected] if inputs.bisected else blames_in_case(inputs.case, result.variant),
        "most_listed": _MOST_ROWS,
        "lead": lead,
        "loop": loop,
        "evidence": list(opening.evidence(inputs)),
        "origin": culprits.origin(structs.replace(result, attribution=found)),
        "versions": opening.versions(inputs),
        "library": accused.name if accused else result.library,
        "releases": _releases(inputs)[-_MOST_ROWS:],
        "attribution": found,
        "culprits": "\n\n".join(culprits.paragraphs(found, result.step)),
        "attribution_notes": wording.attribution_notes(inputs),
        "steadiness": wording.steadiness(result),
        "counted": " ".join(dict.fromkeys(_COUNTED.get(leak.signal, "") for leak in result.leak_findings)),
        "script": script,
        "neighbours": script and ", ".join(map(str, script.neighbours.helpers)),
        "trials": trials,
    }


def _measured(result: Result) -> str:
    if result.verdict is None:
        return f"{describe.verdict_text(result)}: {result.reason}"
    assert result.judgement
    if not result.clean:
        return f"{result.verdict}, {describe.rate_text(result)}"
    floor = format_bytes(result.judgement.floor or 0)
    steps = counted(result.steps, result.step.name)
    return f"no leak above {floor} {each(result.step.name)} in {steps}"


def _releases(inputs: ReportInputs) -> list[tuple[str, str, str]]:
    rows = []
    for result in inputs.releases:
        affected = "**yes**" if result.leaks else "no" if result.clean else "unknown"
        rows.append((result.release or "0", (str(wording.release_text(result)), affected, _measured(result))))
    if inputs.case and len(rows) > 1 and inputs.case.spec.library == inputs.result.library:
        rows += [(release, (release, "unknown", why)) for release, why in inputs.case.spec.broken.items()]
    return [row for _, row in sorted(rows, key=lambda pair: Version(pair[0]))]


def machine_text(where: Environment) -> str:
    parts = [f"Linux {where.kernel} {where.architecture}", where.libc, f"{where.cpu_count} cores", where.gpu]
    return ", ".join(filter(None, parts))


def _environment(inputs: ReportInputs) -> str:
    where, script = inputs.result.environment, inputs.reproduction
    assert where
    lines = [machine_text(where), f"Python {where.python}"]
    if script and script.pins.requirements:
        lines.append(", ".join(script.pins.requirements))
    elif inputs.result.library:
        lines.append(wording.subject(inputs.result))
    lines += [f"{name}={value}" for name, value in where.env.items()]
    return "\n".join([*lines, f"Measured with leakbench {where.leakbench}"])


def _threads(inputs: ReportInputs) -> list[str]:
    """Returns the URLs of discussions of this leak. Only a case lists any."""
    spec = inputs.case.spec if inputs.case else None
    return list(dict.fromkeys(filter(None, [spec.source, *spec.related]))) if spec else []
