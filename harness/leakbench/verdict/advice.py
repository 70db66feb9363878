"""What to do about a container, from what it holds, what it is part of and whose it is."""

import re
from collections.abc import Sequence

from leakbench.measure.series import Container

# These are patterns for "package class path".
_COMPILERS = r"^(jax|jaxlib|numba|llvmlite) |\btorch\.(_dynamo|_inductor|_guards|_functorch|fx)\b"
_BY_PLACE = {
    r"^matplotlib .*\.figs\b": "pyplot keeps each figure until it is closed. Call plt.close(figure) on it.",
    r" __main__\.(Out|_oh)$": (
        "IPython keeps the result of each cell in Out. End a cell with a semicolon, or assign its result. "
        "`%reset -f out` lets go of those so far."
    ),
    r"^torchmetrics ": "The metric stores every batch. Call its reset() at the end of each epoch.",
    r"^logging .*handler": "A handler is added at every step. Add it once, or call removeHandler afterwards.",
    r"^logging .*loggerDict": "logging keeps every logger for ever. Use a fixed name in getLogger().",
    r"_hooks\b": "A hook is registered at every step. Register it once, or call remove() on its handle.",
    r"^(unittest|mock) ": "A mock records every call. Call reset_mock(), or use a plain function.",
    r"^itertools cycle ": "itertools.cycle stores every item. Loop over the source again in its place.",
}
_BY_TRAIT = {
    "graph": "These tensors keep their autograd graphs. Keep loss.item() or tensor.detach() in their place.",
    "traceback": "An exception keeps its frames and all their variables. Keep its text in its place.",
    "scalar": "Keep tensor.item() in place of each tensor, or keep only a running total.",
}
_BY_TYPE = {
    "lru_cache": "Give the cache a maxsize. On a method it also keeps every instance that it was called on.",
    "Queue": "Items are put faster than they are taken. Give the queue a maxsize, or consume it.",
    "dict": "Your own code keeps these. Delete old entries, or use a cache with a maxsize.",
    "linked chain": "Each link keeps the one before it. Drop that reference once it is no longer needed.",
}
_FOR_BYTES = "Your own code keeps adding to it. Write it out and start afresh now and then."
_FOR_ANY = "Your own code keeps these. Remove what is no longer needed, or use a deque with a maxlen."


def _place(container: Container) -> str:
    return f"{container.package} {container.part_of} {container.path}"


def is_compilers(container: Container) -> bool:
    return bool(re.search(_COMPILERS, _place(container)))


def compiling_advice(growing: Sequence[Container]) -> str | None:
    """If a compiler's own containers are among those that grow."""
    if not (own := list(filter(is_compilers, growing))):
        return None
    limits = [one.limit for one in own if one.limit and "compil" in one.path]
    where = f", in a cache of up to {min(limits):,} entries" if limits else ""
    return (
        f"{own[0].package} compiles again and again, and keeps each result{where}. "
        "Make the compiled function once, outside the loop, and pad its inputs to a few fixed shapes."
    )


def advice_for(container: Container, limited: bool, harmless: bool) -> str:
    if limited:
        whose = f"This cache is {container.package}'s own. " * bool(container.package)
        return whose + ("Budget for its ceiling, or lower its limit." if harmless else "Lower its limit.")
    if harmless:
        return "Budget for it, or empty it more often."
    known = [text for pattern, text in _BY_PLACE.items() if re.search(pattern, _place(container))]
    if container.view_bytes:
        copy = ".clone()" if "Tensor" in container.entry else ".copy()"
        known.append(
            f"Each view keeps the whole array that it was cut from. Keep a {copy} of it in its place, "
            "and remove what is no longer needed."
        )
    known += [text for trait, text in _BY_TRAIT.items() if trait in container.traits]
    if container.package:
        owner = f"{container.package}'s {container.part_of}" if container.part_of else container.package
        known.append(
            f"{owner} keeps these. Look for a way to close, clear or reset it, or make it anew now and then. "
            f"If there is none, report it to {container.package}."
        )
    advice = [*known, _FOR_BYTES if container.in_bytes else _BY_TYPE.get(container.type, _FOR_ANY)][0]
    is_in_own_class = container.part_of and not container.package
    return f"It is part of your class {container.part_of}. {advice}" if is_in_own_class else advice
