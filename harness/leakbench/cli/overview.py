"""The list of commands in `leakbench --help`, grouped by what the user came to do."""

from typing import Any, NamedTuple

from typer.core import TyperGroup


class _Goal(NamedTuple):
    title: str
    commands: tuple[str, ...]
    example: str


_GOALS = (
    _Goal(
        "My job's memory climbs", ("watch", "check", "show"), "leakbench watch --explain -- python train.py"
    ),
    _Goal("I want to know if my packages leak", ("audit",), "leakbench audit requirements.txt"),
    _Goal("I maintain a library", ("sweep",), "leakbench sweep --out found --with . --with pytest -- tests"),
    _Goal(
        "I want to report a leak",
        ("report", "bisect"),
        "leakbench report job.py:step --with h5py==3.15.1 --out report",
    ),
    _Goal(
        "I track releases",
        ("list", "run", "new", "lock", "init", "nightly"),
        "leakbench run lmdb_workers:reported",
    ),
)


class CommandsByGoal(TyperGroup):
    # The arguments are Click's context and formatter. Newer releases of Typer keep those classes private.
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        grouped = {name for goal in _GOALS for name in goal.commands}
        others = tuple(name for name in self.commands if name not in grouped)
        width = max(map(len, self.commands))
        for goal in (*_GOALS, _Goal("Other commands", others, "")):
            rows = [(name, self._summary(name)) for name in goal.commands if name in self.commands]
            if rows:
                with formatter.section(goal.title):
                    formatter.write_dl([(name.ljust(width), text) for name, text in rows])
                    if goal.example:
                        formatter.write_text(f"Example: {goal.example}")

    def _summary(self, name: str) -> str:
        return (self.commands[name].help or "").partition("\n\n")[0]
