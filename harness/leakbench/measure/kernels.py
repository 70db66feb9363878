"""Whether a stack has kernels for this machine's card, which is known before anything is downloaded."""

import os

from packaging.specifiers import SpecifierSet

from leakbench.catalog import Target
from leakbench.measure import nvml


def missing_kernels(target: Target) -> str | None:
    """The reason to skip the target. There is none unless every card that it may get is known not to fit."""
    if not target.kernels:
        return None
    present = nvml.cards()
    cards = nvml.visible(present, {**os.environ, **target.env}) or present
    fitting = SpecifierSet(target.kernels)
    if not cards or any(card.capability is None or card.capability in fitting for card in cards):
        return None
    return (
        f"Its stack has no kernels for the {cards[0].name}, whose compute capability is "
        f"{cards[0].capability}. Run it on a card with a compute capability of {target.kernels}."
    )
