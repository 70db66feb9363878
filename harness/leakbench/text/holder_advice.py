"""What to do about a container. It depends on what the container holds, and on whose code made it."""

import re
import sys
from collections.abc import Sequence

from leakbench.model.attribution import Site
from leakbench.model.judgement import Holder
from leakbench.model.peak import Holding
from leakbench.model.series import Container, Series
from leakbench.results.grounds import is_made_by

# These patterns are matched against the texts from `_places`: "package class path".
_COMPILERS = r"^(jax|jaxlib|numba|llvmlite) |\btorch\.(_dynamo|_inductor|_guards|_functorch|fx)\b"
# Containers that their library lets its user empty or avoid.
_BY_PLACE = {
    r"^matplotlib .*\.figs\b": "pyplot keeps each figure until it is closed. Call plt.close(figure) on it.",
    r" __main__\.(Out|_oh)$": (
        "IPython keeps the result of each cell in Out. End a cell with a semicolon, or assign its result. "
        "`%reset -f out` frees the results that it already has."
    ),
    r" sys\.last_traceback$": (
        "Python keeps the last error, with the variables of all the functions that it passed through. To "
        "free them, run a cell that fails, such as `1/0`, and then gc.collect(). %debug then loses the old "
        "error."
    ),
    r"^transformers EvalLoopContainer ": (
        "The Trainer keeps the logits of every batch until evaluation ends. Pass it "
        "preprocess_logits_for_metrics, to keep only what your metrics need, such as logits.argmax(-1)."
    ),
    r"^optuna .*trials\b": (
        "A study keeps every trial, with all that set_user_attr was given. Save a model or an array to a "
        "file, and give the trial only its name."
    ),
    r"^torchmetrics ": "The metric stores every batch. Call its reset() at the end of each epoch.",
    r"^spacy .*\b([Vv]ocab|StringStore)\b": (
        "spaCy's vocabulary keeps every new word. Process each batch inside `with nlp.memory_zone():`, which "
        "needs spaCy 3.8. A Doc that is made in that block must not be used after it."
    ),
    r"^logging .*handler": (
        "Handlers are added again and again. If your code adds them, add each once, or call removeHandler "
        "afterwards."
    ),
    r"^logging .*loggerDict": (
        "logging keeps every logger for ever. If your code makes them, use a fixed name in getLogger()."
    ),
    r"_hooks\b": (
        "Hooks are registered again and again. If your code registers them, do so once, or call remove() on "
        "each handle."
    ),
    r"^(unittest|mock) ": (
        "A mock records every call. If you do not need that record, call reset_mock(), or use a plain "
        "function."
    ),
    r"^itertools cycle ": (
        "itertools.cycle stores every item. Loop over the source again instead, which reads it anew in each "
        "pass."
    ),
}
# The rest can be followed only by someone who may change the code that fills the container.
_BY_TRAIT = {
    "graph": (
        "These tensors keep their autograd graphs. Unless you need their gradients, keep loss.item() or "
        "tensor.detach() instead."
    ),
    "traceback": (
        "An exception keeps its frames and all their variables. Keep only its message instead, or the text "
        "from traceback.format_exc()."
    ),
    "scalar": "Keep only a running total, or tensor.item() instead of each tensor. On a GPU, item() waits.",
}
_BY_TYPE = {
    "lru_cache": (
        "Give the cache a maxsize, and it will compute again what it has dropped. On a method it also keeps "
        "every instance that it was called on."
    ),
    "Queue": (
        "Items are added faster than they are taken out. Consume the queue, or give it a maxsize, which "
        "makes the producer wait."
    ),
    "dict": (
        "Your own code keeps these entries. Delete old entries, or use a cache with a maxsize, which drops "
        "them for you."
    ),
    "linked chain": "Each link keeps the one before it. Drop that reference once it is no longer needed.",
}
_FOR_BYTES = "Your own code keeps adding to it. Write it out and empty it now and then."
_FOR_ANY = (
    "Your own code keeps these entries. Remove those that you no longer need, or use a deque with a maxlen, "
    "which drops the oldest."
)
_FEWEST_GAINED = 3  # any cache gains an entry or two by chance
_SMALLER_CACHE = "A smaller cache has to make its entries again more often."


def advice_of(holder: Holder, series: Series, sites: Sequence[Site] = ()) -> str:
    """`sites` are those of a trace, if there is one. They tell a library's own data from its user's."""
    compiling = _compiling_advice([found for found in _beside(holder, series) if _has_grown(found)])
    container = container_of(holder, series)
    if container is None:
        return compiling or ""
    if holder.follows:
        handle = container.entry.partition(" ")[0]
        return (
            f"{container.entry_package} seems to keep its data for as long as you keep these "
            f"{handle} objects. Remove each from {holder.path} when you are done with it."
        )
    if compiling and _belongs_to_a_compiler(container):
        return compiling
    return advice_for(container, limited=holder.limit is not None, harmless=not holder.accused, sites=sites)


def container_of(holder: Holder, series: Series) -> Container | None:
    return next((container for container in _beside(holder, series) if container.path == holder.path), None)


def _beside(holder: Holder, series: Series) -> list[Container]:
    """All the containers of the holder's processes."""
    return [container for container in series.containers if container.process in holder.processes.parents]


def _has_grown(container: Container) -> bool:
    """Whether it gained entries in the later half of its counts."""
    entries = [count.entries or 0 for count in container.counts]
    return bool(entries) and entries[-1] >= entries[len(entries) // 2] + _FEWEST_GAINED


def _places(container: Container | Holding) -> list[str]:
    packages = [container.package, container.used_by] if container.used_by else [container.package]
    return [f"{package} {container.part_of} {container.path}" for package in packages]


def known_advice(container: Container | Holding) -> str:
    """Nothing unless its library lets its user empty it or avoid it."""
    return next((text for pattern, text in _BY_PLACE.items() if _is_at(pattern, container)), "")


def _is_at(pattern: str, container: Container | Holding) -> bool:
    return any(re.search(pattern, place) for place in _places(container))


def _belongs_to_a_compiler(container: Container) -> bool:
    return bool(re.search(_COMPILERS, _places(container)[0]))


def _compiling_advice(growing: Sequence[Container]) -> str | None:
    """The advice if a compiler's own containers are among those that grow, and otherwise None."""
    caches = [container for container in growing if _belongs_to_a_compiler(container)]
    if not caches:
        return None
    library = next(name for name in ("jax", "numba", "llvmlite", "torch") if name in _places(caches[0])[0])
    limits = [cache.limit for cache in caches if cache.limit and "compil" in cache.path]
    where = f", in a cache of up to {min(limits):,} entries" if limits else ""
    return (
        f"{library} compiles again and again, and keeps each result{where}. "
        "Make the compiled function once, outside the loop, and pad its inputs to a few fixed shapes. "
        "The padding costs some computing."
    )


def advice_for(container: Container, limited: bool, harmless: bool, sites: Sequence[Site] = ()) -> str:
    if limited:
        return _for_a_limit(container, fits=harmless)
    if harmless and container.package:
        return f"{_owner(container)} keeps these entries, and has stopped growing. Allow for this memory."
    if harmless:
        return "Allow for this much memory, or empty the container more often."
    known = known_advice(container)
    if container.package:
        return known or _in_a_library(container, sites)
    advice = known or _in_own_code(container)
    return f"It is part of your class {container.part_of}. {advice}" if container.part_of else advice


def _owner(container: Container) -> str:
    return f"{container.package}'s {container.part_of}" if container.part_of else str(container.package)


def _for_a_limit(container: Container, fits: bool) -> str:
    if not container.package:
        first = "Allow for its size when full, or lower its limit." if fits else "Lower its limit."
        return f"{first} It then keeps fewer of its old entries."
    whose = f"This cache belongs to {container.used_by or container.package}."
    if fits:
        return f"{whose} Allow for its size when full."
    if container.type == "lru_cache":
        return (
            f"{whose} It keeps the arguments of each call, and on a method the instance too, so reuse those "
            f"objects if you can. Or call its cache_clear() now and then. {_SMALLER_CACHE}"
        )
    return f"{whose} Look for a setting that lowers its limit, or for a way to empty it. {_SMALLER_CACHE}"


def _copy_of_a_view(container: Container) -> str:
    return ".clone()" if "Tensor" in container.entry else ".copy()"


def _in_own_code(container: Container) -> str:
    if container.view_bytes:
        return (
            f"Each view keeps the whole array that it was cut from. Keep a {_copy_of_a_view(container)} of "
            "the view instead, which copies only that part, and remove the entries that you no longer need."
        )
    for trait, text in _BY_TRAIT.items():
        if trait in container.traits:
            return text
    return _FOR_BYTES if container.in_bytes else _BY_TYPE.get(container.type, _FOR_ANY)


def _in_a_library(container: Container, sites: Sequence[Site]) -> str:
    """A report is advised only if a trace shows that the entries are the library's own."""
    library = container.used_by or str(container.package)
    keeps = f"{_owner(container)} keeps these entries."
    if container.used_by:
        keeps = f"{library} uses {_owner(container)}, which keeps these entries."
    # The standard library keeps what it is given by design, so a report would get nowhere.
    is_standard = library in {"Python", *sys.stdlib_module_names}
    if is_standard or not sites:
        return f"{keeps} If your code hands them to it, {_hand_less(container)} {_how_to_empty(container)}"
    if is_made_by(library, sites):
        return (
            f"{keeps} They are allocated in {library}'s own code. If it documents no way to avoid that, "
            f"report it to {library}. {_how_to_empty(container)}"
        )
    return (
        f"{keeps} Most of their memory is allocated outside {library}, so it is probably data that your code "
        f"hands to it. If so, {_hand_less(container)}"
    )


def _hand_less(container: Container) -> str:
    if "graph" in container.traits:
        return "hand it tensor.detach() where no gradient is needed: these tensors keep their graphs."
    if container.view_bytes:
        return f"hand it a {_copy_of_a_view(container)}: each view keeps the array that it was cut from."
    return "hand it only what you will need again, or release what you are done with."


def _how_to_empty(container: Container) -> str:
    if container.type == "lru_cache":
        return "Calling its cache_clear() now and then frees them, at the cost of making them again."
    return "To free them, look for a way to close, clear or reset it, which discards what it has stored."
