"""Masks all that a draft is made from, and says which kinds of secret that took out."""

from contextlib import suppress
from importlib.util import decode_source

from msgspec import structs

from leakbench.masking import MASK, masker
from leakbench.masking.data import mask_data
from leakbench.masking.source import mask_source, masked_in
from leakbench.report.dossier import Dossier


def masked_dossier(dossier: Dossier) -> Dossier:
    """The script and its modules were masked before their trial, and must stay exactly as they ran."""
    source = mask_source(dossier.source, has_os=True)  # first, since it may name more secrets
    masked = mask_data(structs.replace(dossier, source="", reproduction=None, case=None))
    return structs.replace(masked, source=source, reproduction=dossier.reproduction, case=dossier.case)


def masked_in_code(dossier: Dossier) -> set[str]:
    """The kinds that were taken out of the script and of the modules beside it."""
    if dossier.reproduction is None:
        return set()
    kinds = masked_in(dossier.reproduction.text)
    for content in dossier.reproduction.neighbours.helpers.values():
        with suppress(SyntaxError, ValueError):  # it is in an unknown encoding
            kinds |= masked_in(decode_source(content))
    return kinds


def masked_kinds(dossier: Dossier) -> set[str]:
    results = [dossier.result, *filter(None, [dossier.control]), *dossier.others]
    kinds = masked_in_code(dossier) | {kind for result in results for kind in result.masked}
    if dossier.reproduction:
        kinds |= {found.kind for found in masker().find(dossier.reproduction.trial.output)}
    else:
        kinds |= masked_in(dossier.source)
    if dossier.shown and any(MASK in test for test in dossier.shown.tests) and not kinds:
        kinds.add("parameter of a test")
    return kinds
