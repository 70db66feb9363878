"""What to do about a container. It depends on what the container holds, and on whose code made it."""

import re
import sys
from collections.abc import Iterator, Sequence

from leakbench.measure.series import Container, Series
from leakbench.verdict.model import Holder

# These patterns are matched against the text from `_place`: "package class path".
_COMPILERS = r"^(jax|jaxlib|numba|llvmlite) |\btorch\.(_dynamo|_inductor|_guards|_functorch|fx)\b"
_BY_PLACE = {
    r"^matplotlib .*\.figs\b": "pyplot keeps each figure until it is closed. Call plt.close(figure) on it.",
    r" __main__\.(Out|_oh)$": (
        "IPython keeps the result of each cell in Out. End a cell with a semicolon, or assign its result. "
        "`%reset -f out` frees the results that it already has."
    ),
    r"^torchmetrics ": "The metric stores every batch. Call its reset() at the end of each epoch.",
    r"^logging .*handler": "A handler is added at every step. Add it once, or call removeHandler afterwards.",
    r"^logging .*loggerDict": "logging keeps every logger for ever. Use a fixed name in getLogger().",
    r"_hooks\b": "A hook is registered at every step. Register it once, or call remove() on its handle.",
    r"^(unittest|mock) ": "A mock records every call. Call reset_mock(), or use a plain function.",
    r"^itertools cycle ": "itertools.cycle stores every item. Loop over the source again instead.",
}
_BY_TRAIT = {
    "graph": "These tensors keep their autograd graphs. Keep loss.item() or tensor.detach() instead.",
    "traceback": "An exception keeps its frames and all their variables. Keep only its message instead.",
    "scalar": "Keep tensor.item() instead of each tensor, or keep only a running total.",
}
_BY_TYPE = {
    "lru_cache": "Give the cache a maxsize. On a method it also keeps every instance that it was called on.",
    "Queue": "Items are added faster than they are taken out. Give the queue a maxsize, or consume it.",
    "dict": "Your own code keeps these entries. Delete old entries, or use a cache with a maxsize.",
    "linked chain": "Each link keeps the one before it. Drop that reference once it is no longer needed.",
}
_FOR_BYTES = "Your own code keeps adding to it. Write it out and empty it now and then."
_FOR_ANY = (
    "Your own code keeps these entries. Remove those that you no longer need, or use a deque with a maxlen."
)


def advice_of(holder: Holder, series: Series) -> str:
    own = [container for container in series.containers if container.process in holder.processes.parents]
    compiling = compiling_advice([container for container in own if _has_grown(container)])
    container = next((container for container in own if container.path == holder.path), None)
    if container is None:
        return compiling or ""
    if compiling and belongs_to_a_compiler(container):
        return compiling
    return advice_for(container, limited=holder.limit is not None, harmless=not holder.accused)


def _has_grown(container: Container) -> bool:
    """Whether it gained entries in the later half of its counts."""
    entries = [count.entries or 0 for count in container.counts]
    return bool(entries) and entries[-1] > entries[len(entries) // 2]


def _place(container: Container) -> str:
    return f"{container.package} {container.part_of} {container.path}"


def belongs_to_a_compiler(container: Container) -> bool:
    return bool(re.search(_COMPILERS, _place(container)))


def compiling_advice(growing: Sequence[Container]) -> str | None:
    """The advice if a compiler's own containers are among those that grow, and otherwise None."""
    if not (own := list(filter(belongs_to_a_compiler, growing))):
        return None
    limits = [one.limit for one in own if one.limit and "compil" in one.path]
    where = f", in a cache of up to {min(limits):,} entries" if limits else ""
    return (
        f"{own[0].package} compiles again and again, and keeps each result{where}. "
        "Make the compiled function once, outside the loop, and pad its inputs to a few fixed shapes."
    )


def advice_for(container: Container, limited: bool, harmless: bool) -> str:
    if limited:
        whose = f"This cache belongs to {container.package}. " if container.package else ""
        if harmless:
            return f"{whose}Allow for its size when full, or lower its limit."
        return f"{whose}Lower its limit: when full, it would not fit in memory."
    if harmless and container.package:
        return f"{_owner(container)} keeps these entries, and has stopped growing. Allow for this memory."
    if harmless:
        return "Allow for this much memory, or empty the container more often."
    advice = next(_advice_for_a_leak(container))
    is_in_own_class = container.part_of and not container.package
    return f"It is part of your class {container.part_of}. {advice}" if is_in_own_class else advice


def _owner(container: Container) -> str:
    return f"{container.package}'s {container.part_of}" if container.part_of else str(container.package)


def _advice_for_a_leak(container: Container) -> Iterator[str]:
    """All advice that applies, the most specific first."""
    yield from (text for pattern, text in _BY_PLACE.items() if re.search(pattern, _place(container)))
    if container.view_bytes:
        copy = ".clone()" if "Tensor" in container.entry else ".copy()"
        yield (
            f"Each view keeps the whole array that it was cut from. Keep a {copy} of the view instead, "
            "and remove the entries that you no longer need."
        )
    yield from (text for trait, text in _BY_TRAIT.items() if trait in container.traits)
    if user := container.used_by:
        yield (
            f"{user} uses {_owner(container)}, which keeps these entries. Look for a way to close or reset "
            f"the object that you got from {user}. If there is none, report it to {user}."
        )
    if container.package:
        # The standard library keeps what it keeps by design, so a report would get nowhere.
        is_standard = container.package in {"Python", *sys.stdlib_module_names}
        report = "" if is_standard else f" If there is none, report it to {container.package}."
        yield (
            f"{_owner(container)} keeps these entries. Look for a way to close, clear or reset it, "
            f"or replace it with a new one now and then.{report}"
        )
    yield _FOR_BYTES if container.in_bytes else _BY_TYPE.get(container.type, _FOR_ANY)
