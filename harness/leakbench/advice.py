"""Remedies that name an option. Each way into leakbench has other options, so each has its own words."""

from msgspec import Struct, structs


class Advice(Struct, frozen=True, kw_only=True):
    """Each field is made of whole sentences. It is empty where this way in has no such remedy."""

    more_time: str  # for a run that was too short
    more_patience: str  # for one that was stopped as hung
    more_memory: str  # for one that was stopped at the limit on memory
    if_undecided: str
    add_package: str  # for an import that failed
    trace_memory: str = ""
    trace_handles: str = ""
    use_own_folder: str = ""
    use_case_stack: str = ""


# `run`, `check`, `report` and `bisect`
COMMAND_LINE = Advice(
    more_time="Raise --steps or --budget.",
    more_patience="Raise --timeout.",
    more_memory="Raise --max-memory if it needs that much.",
    if_undecided=(
        "Run longer, with --budget or --steps. "
        "If --timeout or --max-memory ended the run, raise that limit too."
    ),
    add_package="Add the package with --with, add it to the case's stack, or choose another --python.",
    trace_memory=(
        "Add --explain to get the line that allocates it, and to learn whether anything points to it. "
        "That takes a second run."
    ),
    trace_handles="Add --explain to get the line that creates them. That takes a second run.",
    use_own_folder="To run it in the current one, add `--cwd .`",
    use_case_stack="Leave out --python to get the case's own stack.",
)

SWEEP = Advice(
    more_time="Raise --budget.",
    more_patience=COMMAND_LINE.more_patience,
    more_memory=COMMAND_LINE.more_memory,
    if_undecided="Raise --budget. If --timeout or --max-memory ended the run, raise that limit too.",
    add_package="Add the package with --with, or choose another --python.",
)

# Where there is no option for it, the limit is a share of the memory that is free.
_FREE_MEMORY = "If it needs that much, free some memory or use a larger machine."

# The budget also sets how long a test may take before it counts as hung.
PYTEST_PLUGIN = Advice(
    more_time="Raise --leakbench-budget.",
    more_patience="Raise --leakbench-budget.",
    more_memory=_FREE_MEMORY,
    if_undecided="Raise --leakbench-budget.",
    add_package="Install the package beside pytest.",
)

# `leakbench.check`
PYTHON_API = Advice(
    more_time="Pass a larger `budget`.",
    more_patience="Pass a larger `budget`.",
    more_memory=_FREE_MEMORY,
    if_undecided="Pass a larger `budget`, and leave out `quick`.",
    add_package="Install the package in this interpreter.",
    trace_memory=(
        "Pass explain=True to get the line that allocates it, and to learn whether anything points to it. "
        "That takes a second run."
    ),
    trace_handles="Pass explain=True to get the line that creates them. That takes a second run.",
)

ASV = Advice(
    more_time="Raise N in `asv run --attribute number=N`.",
    more_patience="Raise SECONDS in `asv run --attribute timeout=SECONDS`.",
    more_memory=_FREE_MEMORY,
    if_undecided="Run longer, with `asv run --attribute number=N --attribute timeout=SECONDS`.",
    add_package="Add the package to the case's stack.",
)

# `asv run --python=same`
ASV_OWN_INTERPRETER = structs.replace(
    ASV,
    add_package="Install the package in that interpreter.",
    use_case_stack="Leave out --python and -E to get the case's own stack.",
)
