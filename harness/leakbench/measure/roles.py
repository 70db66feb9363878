"""What a process of a watched job is there for, as far as that shows from outside."""

import os
import re
from collections.abc import Mapping, Sequence

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK")
# Each pattern is matched against the kernel's name for a process and the first words of its command line.
_POOLS = {
    r"^pt_data_worker\b": "DataLoader",
    r"\bpopen_loky_posix\b": "joblib",
    r"\bray::": "Ray",
}
# The workers of these are forks of the program that has the name.
_SERVERS = ("gunicorn", "uwsgi", "celery")
_NAMING_WORDS = 3  # as in "python -m gunicorn"


def rank_in(environment: Mapping[str, str]) -> str:
    """For example "rank 3". A RANK without a LOCAL_RANK is that of a whole node."""
    names = ("RANK", *_RANK_VARIABLES) if "LOCAL_RANK" in environment else _RANK_VARIABLES
    ranks = [environment[name] for name in names if environment.get(name, "").isdecimal()]
    return f"rank {int(ranks[0])}" if ranks else ""


def pool_of(command: str, words: Sequence[str], is_fork: bool) -> str:
    """The kind of pool that the process is a worker of, or nothing."""
    text = " ".join([command, *map(os.path.basename, words[:_NAMING_WORDS])])
    for pattern, pool in _POOLS.items():
        if re.search(pattern, text):
            return pool
    return next((server for server in _SERVERS if is_fork and re.search(rf"\b{server}\b", text)), "")
