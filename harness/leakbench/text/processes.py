"""Names the processes that a finding or a holder is about, by their rank or role where they have one."""

import re
from collections.abc import Mapping

from leakbench.model.judgement import ProcessNames
from leakbench.model.series import Process, Series

_NUMBERED = re.compile(r"(.+) (\d+)")
_SHORTEST_RANGE = 4  # fewer are as short when they are spelled out


def title_of(name: str, series: Series | None) -> str:
    """For example "rank 0" or "DataLoader worker 3". A process without a role keeps its name."""
    process = _process(name, series)
    if not (process and process.role):
        return name
    return process.role if _is_a_rank(process) else f"{process.role} {name}"


def roles_among(names: ProcessNames, series: Series) -> dict[str, str]:
    """The titles of those processes and of their parents, where they differ from the names."""
    everyone = [*names.parents, *filter(None, names.parents.values())]
    return {name: title for name in everyone if (title := title_of(name, series)) != name}


def with_parents(names: ProcessNames, roles: Mapping[str, str]) -> str:
    """For example "main, worker 3 (child of worker 1)"."""
    return _listed(
        {
            roles.get(name, name): f"child of {roles.get(parent, parent)}" if parent else ""
            for name, parent in names.parents.items()
        }
    )


def with_scripts(names: ProcessNames, series: Series | None) -> str:
    """For example "workers 1 to 8 (train.py)"."""
    return _listed({title_of(name, series): _script_of(_process(name, series)) for name in names.parents})


def _process(name: str, series: Series | None) -> Process | None:
    return next((process for process in series.processes if process.name == name), None) if series else None


def _is_a_rank(process: Process) -> bool:
    return process.role.startswith("rank ")


def _script_of(process: Process | None) -> str:
    """A pool's name says more than the module that starts its workers."""
    if process is None or (process.role and not _is_a_rank(process)):
        return ""
    return process.script or process.command


def _listed(remarks: dict[str, str]) -> str:
    """Takes what to say in brackets after each title."""
    groups: list[list[str]] = []
    for title in sorted(remarks, key=lambda title: (_split(title)[1] is not None, _split(title))):
        if groups and _follows(title, groups[-1][-1]) and remarks[title] == remarks[groups[-1][-1]]:
            groups[-1].append(title)
        else:
            groups.append([title])

    texts = []
    for group in groups:
        remark = f" ({remarks[group[0]]})" if remarks[group[0]] else ""
        if len(group) >= _SHORTEST_RANGE:
            (kind, first), (_, last) = _split(group[0]), _split(group[-1])
            texts.append(f"{kind}s {first} to {last}{remark}")
        else:
            texts += [title + remark for title in group]
    return ", ".join(texts)


def _split(title: str) -> tuple[str, int | None]:
    numbered = _NUMBERED.fullmatch(title)
    return (numbered[1], int(numbered[2])) if numbered else (title, None)


def _follows(title: str, earlier_title: str) -> bool:
    kind, earlier = _split(earlier_title)
    return earlier is not None and _split(title) == (kind, earlier + 1)
