"""Writes the text of repro.py: a header, a guard, the workload, and the part of the snippet that it needs."""

import ast
import json
import re
from collections.abc import Sequence
from pathlib import Path

from leakbench.catalog import Target
from leakbench.measure.containment import INSIDE
from leakbench.report.excerpt import Excerpt, excerpt, global_names, renamed, used_names
from leakbench.report.gauges import Gauge
from leakbench.wording import each

MARK = "Written by leakbench report."
_SNIPPET = Path(__file__).with_name("inside") / "leakbench_snippet.py"
_LOOPS = "LOOPS"  # stands for the workload's functions while the snippet's own names are changed
_IMPORTS_A_LINE = 10
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_LAYOUT = '''{header}
"""Exits 1 if the first loop leaks, 0 if not, and 125 if it could not measure: fit for `git bisect run`.
Each `yield` ends one step. To debug a loop in place, set REPRO_LOOP to its name.
{mark}"""

{futures}{guard}
# ---- The workload ----
{workload}
# ---- The measurement ----
{measurement}'''


def script_text(header: str, workload: Excerpt, loops: Sequence[Target], gauge: Gauge) -> str:
    """`loops` are the one that leaks, then its control if there is one."""
    stepper = "async_steps_of" if gauge.asynchronous else "steps_of"
    loader = (INSIDE / "leakbench_workload.py").read_text()
    copied = re.search(rf"(?ms)^def {stepper}\(.*?\n\n\n", loader)
    assert copied
    snippet = _without_annotations(f"import inspect\n{_SNIPPET.read_text()}\n\n{copied[0]}")
    start, finish = _start(loops), _finish(gauge, each(loops[0].step.name))
    plain = [loop for loop in loops if not _is_generator(_definition(loop, workload))]
    roots = used_names(ast.parse(finish)) | ({stepper} if plain else set())
    guard_imports, guard = _split_imports(excerpt(snippet, used_names(ast.parse(start))).code)
    imports, measurement = _split_imports(excerpt(snippet, roots).code)
    modules = guard_imports | imports | ({"_thread"} & roots)
    # The workload shares one namespace with the snippet, and keeps its own names.
    taken = global_names(workload.code)
    aliases = {name: _free(name, taken) for name in (modules | global_names(measurement)) & taken}
    listed = [f"{name} as {aliases[name]}" if name in aliases else name for name in sorted(modules)]
    calls = []
    for loop in loops:
        call = _with_device(loop, _definition(loop, workload))
        call = f"lambda: {aliases.get(stepper, stepper)}({call})" if loop in plain else call
        calls.append(f'"{loop.variant}": {call}')
    return _LAYOUT.format(
        header=header.strip(),
        mark=MARK,
        futures="".join(f"{line}\n" for line in workload.futures),
        guard=f"{_import_lines(listed)}\n{renamed(guard + start, aliases)}",
        workload=workload.code,
        measurement=renamed(renamed(measurement + finish, aliases), {_LOOPS: f"{{{', '.join(calls)}}}"}),
    )


def _import_lines(modules: list[str]) -> str:
    rows = (modules[index : index + _IMPORTS_A_LINE] for index in range(0, len(modules), _IMPORTS_A_LINE))
    return "".join(f"import {', '.join(row)}\n" for row in rows)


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
        f"    measure({_LOOPS},\n"
        f"            lambda: {reading},\n"
        f"            steps={gauge.stretch_steps}, limit={limit}, unit={unit})\n"
    )


def _definition(loop: Target, workload: Excerpt) -> _Function | None:
    functions = (node for node in ast.parse(workload.code).body if isinstance(node, _Function))
    return {function.name: function for function in functions}.get(loop.function)


def _is_generator(function: _Function | None) -> bool:
    """False also where only calling it could tell."""
    if not isinstance(function, ast.FunctionDef) or function.decorator_list:
        return False
    kinds = {type(node) for statement in function.body for node in ast.walk(statement)}
    return kinds.isdisjoint({ast.FunctionDef, ast.AsyncFunctionDef}) and not kinds.isdisjoint(
        {ast.Yield, ast.YieldFrom}
    )


def _with_device(loop: Target, function: _Function | None) -> str:
    if function is None or "device" not in [one.arg for one in function.args.args + function.args.kwonlyargs]:
        return loop.function
    is_default = ast.unparse(function.args).replace(": str", "") == f"device='{loop.device}'"
    return loop.function if is_default else f'lambda: {loop.function}(device="{loop.device}")'


def _split_imports(code: str) -> tuple[set[str], str]:
    """The modules that an excerpt of the snippet imports, and its definitions."""
    body = ast.parse(code).body
    modules = {alias.name for node in body if isinstance(node, ast.Import) for alias in node.names}
    first = next(node for node in body if isinstance(node, (ast.FunctionDef, ast.ClassDef)))
    return modules, "\n".join(code.split("\n")[first.lineno - 1 :]) + "\n"


def _without_annotations(source: str) -> str:
    """They are there for this project's type checks, and would only lengthen a script."""
    lines = source.split("\n")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            start = lines[node.lineno - 1].partition("(")[0]
            lines[node.lineno - 1] = f"{start}({', '.join(one.arg for one in node.args.args)}):"
    return "\n".join(lines)


def _free(name: str, taken: set[str]) -> str:
    return _free(f"{name}_", taken) if name in taken else name
