"""Adds the sentences that a result file holds to a judgement, which the judge gives as codes and facts."""

from msgspec import structs

from leakbench.advice import COMMAND_LINE, Advice
from leakbench.model.judgement import Judgement
from leakbench.model.series import Series
from leakbench.text.doubts import notes_of
from leakbench.text.holder_advice import advice_of
from leakbench.text.processes import roles_among
from leakbench.text.remedies import remedy_of


def with_sentences(judgement: Judgement, series: Series, advice: Advice = COMMAND_LINE) -> Judgement:
    findings = [
        structs.replace(finding, remedy=remedy_of(finding), roles=roles_among(finding.processes, series))
        for finding in judgement.findings
    ]
    holders = [
        structs.replace(holder, advice=advice_of(holder, series), roles=roles_among(holder.processes, series))
        for holder in judgement.holders
    ]
    notes = notes_of(judgement, series, advice)
    return structs.replace(judgement, findings=tuple(findings), holders=tuple(holders), notes=notes)
