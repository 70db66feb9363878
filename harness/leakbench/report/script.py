"""Writes the text of repro.py: a header, a guard, the workload, and the part of the snippet that it needs."""

import ast
import json
from collections.abc import Sequence
from pathlib import Path

from leakbench.catalog import Target
from leakbench.report.excerpt import Excerpt, excerpt, global_names, renamed, used_names
from leakbench.report.gauges import Gauge
from leakbench.results.describe import each

MARK = "Written by leakbench report."
_SNIPPET = Path(__file__).with_name("inside") / "leakbench_snippet.py"
_LOOPS = "LOOPS"  # stands for the workload's functions while the snippet's own names are changed
_LAYOUT = '''{header}
"""Exits 1 if the first loop leaks, 0 if not, and 125 if it could not measure: fit for `git bisect run`.

Each `yield` ends one step. To debug one loop in place, set REPRO_LOOP to its name. {mark}
"""

{futures}{guard}

# ---- The workload ----

{workload}

# ---- The measurement ----

{measurement}'''


def script_text(header: str, workload: Excerpt, loops: Sequence[Target], gauge: Gauge) -> str:
    """`loops` are the one that leaks, then its control if there is one."""
    snippet = _without_annotations(_SNIPPET.read_text())
    start, finish = _start(loops), _finish(gauge, each(loops[0].step.name))
    guard_imports, guard = _split_imports(excerpt(snippet, used_names(ast.parse(start))).code)
    imports, measurement = _split_imports(excerpt(snippet, used_names(ast.parse(finish))).code)
    modules = guard_imports | imports | ({"_thread"} & used_names(ast.parse(finish)))
    # The workload shares one namespace with the snippet, and keeps its own names.
    taken = global_names(workload.code)
    aliases = {name: _free(name, taken) for name in (modules | global_names(measurement)) & taken}
    listed = ", ".join(f"{name} as {aliases[name]}" if name in aliases else name for name in sorted(modules))
    calls = ", ".join(f'"{loop.variant}": {_call(loop, workload)}' for loop in loops)
    return _LAYOUT.format(
        header=header.strip(),
        mark=MARK,
        futures="".join(f"{line}\n\n" for line in workload.futures),
        guard=f"import {listed}\n\n\n{renamed(f'{guard}{start}', aliases)}",
        workload=workload.code,
        measurement=renamed(renamed(measurement + finish, aliases), {_LOOPS: f"{{{calls}}}"}),
    )


def _start(loops: Sequence[Target]) -> str:
    first, *controls = (_run_alone(loop) for loop in loops)
    body = [f"status = {first}", f"{controls[0]}  # the control", "sys.exit(status)"] if controls else []
    lines = "".join(f"    {line}\n" for line in body or [f"sys.exit({first})"])
    return f'if __name__ == "__main__" and "REPRO_LOOP" not in os.environ:\n{lines}'


def _run_alone(loop: Target) -> str:
    return f"run_alone({json.dumps({'REPRO_LOOP': loop.variant} | loop.env, ensure_ascii=False)})"


def _finish(gauge: Gauge, each_step: str) -> str:
    reader, hooks = gauge.reader, ""
    here = f"{reader.function}({'os.getpid()' if reader.from_outside else ''})"
    there = f"sum(map({reader.function if reader.from_outside else 'ask'}, workers(os.getpid())))"
    reading = " + ".join([here] * gauge.in_main + [there] * gauge.in_workers)
    if gauge.in_workers and not reader.from_outside:
        answer = f"_thread.start_new_thread(answer, ({reader.function},))"
        hooks = (
            f"os.register_at_fork(after_in_child=lambda: {answer})\n"
            f'if __name__ == "__mp_main__":  # a spawned worker\n    {answer}\n'
        )
    where = "" if not gauge.in_workers else " in all processes" if gauge.in_main else " in the workers"
    unit = json.dumps(f"{reader.label}{where}, {each_step}", ensure_ascii=False)
    limit = f"{gauge.limit_per_step:f}".rstrip("0").rstrip(".")
    return (
        f'{hooks}if __name__ == "__main__":\n'
        f"    measure({_LOOPS}, lambda: {reading},\n"
        f"            steps={gauge.stretch_steps}, limit={limit}, unit={unit})\n"
    )


def _call(loop: Target, workload: Excerpt) -> str:
    for node in ast.parse(workload.code).body:
        if isinstance(node, ast.FunctionDef) and node.name == loop.function:
            takes_device = "device" in [argument.arg for argument in node.args.args + node.args.kwonlyargs]
            if takes_device and ast.unparse(node.args).replace(": str", "") != f"device='{loop.device}'":
                return f'lambda: {loop.function}(device="{loop.device}")'
    return loop.function


def _split_imports(code: str) -> tuple[set[str], str]:
    """The modules that an excerpt of the snippet imports, and its definitions."""
    body = ast.parse(code).body
    modules = {alias.name for node in body if isinstance(node, ast.Import) for alias in node.names}
    first = next(node for node in body if isinstance(node, (ast.FunctionDef, ast.ClassDef)))
    return modules, "\n".join(code.split("\n")[first.lineno - 1 :]) + "\n\n"


def _without_annotations(source: str) -> str:
    """They are there for this project's type checks, and would only lengthen a script."""
    lines = source.split("\n")
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef):
            lines[node.lineno - 1] = f"def {node.name}({', '.join(one.arg for one in node.args.args)}):"
    return "\n".join(lines)


def _free(name: str, taken: set[str]) -> str:
    return _free(f"{name}_", taken) if name in taken else name
