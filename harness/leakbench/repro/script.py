"""Fills in the template of repro.py. Its measuring code is local to one function, so no name can clash."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2

from leakbench.catalog import Target
from leakbench.masking.source import mask_source
from leakbench.measure.containment import INSIDE
from leakbench.repro.checkouts import Checkout
from leakbench.repro.excerpt import Excerpt, definitions, imported_modules
from leakbench.repro.gauges import Gauge
from leakbench.wording import each

SCRIPT = Path("repro.py")
MARK = "Written by leakbench report."
# The script gets copies of leakbench's own readers and stepping code, so the two cannot drift apart.
_SOURCES = (
    INSIDE / "leakbench_agent/readers/allocators.py",
    INSIDE / "leakbench_agent/workload.py",
    INSIDE / "leakbench_agent/readers/gauges.py",
)
_MOST_EXTENSIONS = 3  # of one package. Any of them shows that it was compiled


def script_text(
    header: str,
    workload: Excerpt,
    loops: Sequence[Target],
    gauge: Gauge,
    checkouts: Sequence[Checkout] = (),
    extensions: Sequence[Sequence[str]] = (),
) -> str:
    """`loops` are the one that leaks, then its control if there is one.

    `extensions` has the compiled modules of each package that the header cannot pin.
    """
    reader, stepper = gauge.reader, "async_steps_of" if gauge.asynchronous else "steps_of"
    asks_workers = gauge.in_workers and not reader.from_outside
    in_workers = f"sum(map({'ask' if asks_workers else reader.function}, workers(os.getpid())))"
    terms = []
    if gauge.in_main:
        terms.append(reader.call)
    if gauge.in_workers:
        terms.append(in_workers)
    reading = " + ".join(terms)
    needed = {stepper, *re.findall(r"\w+", reading)}
    if asks_workers:
        needed |= {"answer", reader.function}
    copied = definitions("\n".join(source.read_text() for source in _SOURCES), needed)
    modules = {"gc", "inspect", "os", "time", *imported_modules(copied)}
    if asks_workers:
        modules.add("_thread")
    if any(extensions):
        modules.add("contextlib")
    where = "" if not gauge.in_workers else " in all processes" if gauge.in_main else " in the workers"
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("leakbench.repro"), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["literal"] = lambda value: json.dumps(value, ensure_ascii=False)
    text = templates.get_template("repro.py.jinja").render(
        header=header,
        mark=MARK,
        workload=workload,
        loops=loops,
        gauge=gauge,
        source_folders=[[checkout.folder, checkout.sign_of_build] for checkout in checkouts],
        extensions=[names[:_MOST_EXTENSIONS] for names in extensions if names],
        modules=sorted(modules | ({"sys"} if reader.pool or any(extensions) else set())),
        definitions=_without_annotations(re.sub(r"(?m)^\s*?import \w+\n+", "", copied)).strip(),
        stepper=stepper,
        asks_workers=asks_workers,
        reading=reading,
        limit=f"{gauge.limit_per_step:f}".rstrip("0").rstrip("."),
        unit=f"{reader.label}{where}, {each(loops[0].step.name)}:",
    )
    return mask_source(text)


def _without_annotations(source: str) -> str:
    """Strips type annotations, which only serve this project's checks, and could fail on Python 3.7."""
    return re.sub(r"(?m)\) -> .+:$", "):", re.sub(r": (Any|int|List\[str\])(?=[,)])", "", source))
