"""Lists the processes that a finding or a holder is about."""

import re

from leakbench.model.judgement import ProcessNames
from leakbench.model.series import Series

_WORKER = re.compile(r"worker (\d+)")
_SHORTEST_RANGE = 4  # fewer are as short when they are spelled out


def with_parents(names: ProcessNames) -> str:
    """For example "main, worker 3 (child of worker 1)"."""
    return _listed({name: f"child of {parent}" if parent else "" for name, parent in names.parents.items()})


def with_scripts(names: ProcessNames, series: Series | None) -> str:
    """For example "workers 1 to 8 (train.py)"."""
    processes = series.processes if series else []
    scripts = {process.name: process.script or process.command for process in processes}
    return _listed({name: scripts.get(name, "") for name in names.parents})


def _listed(remarks: dict[str, str]) -> str:
    """Takes what to say in brackets after each name."""
    groups: list[list[str]] = []
    for name in remarks:
        if groups and _follows(name, groups[-1][-1]) and remarks[name] == remarks[groups[-1][-1]]:
            groups[-1].append(name)
        else:
            groups.append([name])

    texts = []
    for group in groups:
        remark = f" ({remarks[group[0]]})" if remarks[group[0]] else ""
        if len(group) >= _SHORTEST_RANGE:
            texts.append(f"workers {_number(group[0])} to {_number(group[-1])}{remark}")
        else:
            texts += [name + remark for name in group]
    return ", ".join(texts)


def _number(name: str) -> int | None:
    worker = _WORKER.fullmatch(name)
    return int(worker[1]) if worker else None


def _follows(name: str, earlier_name: str) -> bool:
    earlier = _number(earlier_name)
    return earlier is not None and _number(name) == earlier + 1
