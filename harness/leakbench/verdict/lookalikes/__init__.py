"""Growth that looks like a leak in `top`, and is not one."""

from collections import defaultdict
from collections.abc import Sequence

from leakbench.measure.series import Process
from leakbench.terms import Cause, Unit, Verdict
from leakbench.verdict.leaks import name_processes
from leakbench.verdict.lookalikes import bounded, reclaimable
from leakbench.verdict.lookalikes.phases import Amount, Phases
from leakbench.verdict.model import Finding


def find_lookalikes(phases: Phases, rising: bounded.Rising, processes: Sequence[Process]) -> list[Finding]:
    amounts = {
        Verdict.BOUNDED: [*bounded.plateaus(phases, rising), *bounded.copy_on_write(phases)],
        Verdict.RECLAIMABLE: [*reclaimable.garbage_and_retention(phases), *reclaimable.file_pages(phases)],
    }
    groups: dict[tuple[Verdict, Cause, Unit], list[Amount]] = defaultdict(list)
    for verdict, own in amounts.items():
        for amount in own:
            groups[verdict, amount.cause, amount.unit].append(amount)
    findings = []
    for (verdict, cause, unit), parts in groups.items():
        largest = max(parts, key=lambda part: part.size)
        findings.append(
            Finding(
                verdict=verdict,
                cause=cause,
                signal=largest.signal,
                processes=name_processes([part.process for part in parts], processes),
                unit=unit,
                # Processes map the same files, so their file pages cannot be added up.
                amount=largest.size if cause is Cause.FILE_PAGES else sum(part.size for part in parts),
            )
        )
    return sorted(findings, key=lambda finding: (finding.unit != "bytes", -(finding.amount or 0)))
