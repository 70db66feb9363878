"""Masks all that a draft is made from, and says which kinds of secret that took out."""

from contextlib import suppress
from importlib.util import decode_source

from msgspec import structs

from leakbench.masking import MASK, masker
from leakbench.masking.data import mask_data
from leakbench.masking.source import mask_source, masked_in
from leakbench.report.inputs import ReportInputs


def masked_inputs(inputs: ReportInputs) -> ReportInputs:
    """The script and its modules were masked before their trial, and must stay exactly as they ran."""
    source = mask_source(inputs.source, has_os=True)  # first, since it may name more secrets
    masked = mask_data(structs.replace(inputs, source="", reproduction=None, case=None))
    return structs.replace(masked, source=source, reproduction=inputs.reproduction, case=inputs.case)


def masked_in_code(inputs: ReportInputs) -> set[str]:
    """The kinds that were taken out of the script and of the modules beside it."""
    if inputs.reproduction is None:
        return set()
    kinds = masked_in(inputs.reproduction.text)
    for content in inputs.reproduction.neighbours.helpers.values():
        with suppress(SyntaxError, ValueError):  # it is in an unknown encoding
            kinds |= masked_in(decode_source(content))
    return kinds


def masked_kinds(inputs: ReportInputs) -> set[str]:
    results = [inputs.result, *filter(None, [inputs.control]), *inputs.others]
    kinds = masked_in_code(inputs) | {kind for result in results for kind in result.masked}
    if inputs.reproduction:
        kinds |= {found.kind for found in masker().find(inputs.reproduction.trial.output)}
    else:
        kinds |= masked_in(inputs.source)
    if inputs.shown and any(MASK in test for test in inputs.shown.tests) and not kinds:
        kinds.add("parameter of a test")
    return kinds
