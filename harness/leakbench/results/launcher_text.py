"""What to do about a job that a launcher runs outside the watched processes."""

_WATCH = "leakbench watch -- python job.py"
_ON_THE_NODE = "on the node that runs it"
_IN_THE_CONTAINER = "inside its container"
_IN_THE_IMAGE = "leakbench must be installed in the image."
_ON_THAT_MACHINE = "leakbench must be installed on that machine."
_BATCH_SYSTEMS = ("sbatch", "qsub", "bsub")
_CONTAINER_ENGINES = ("docker", "podman", "nerdctl")


def how_to_watch(launcher: str) -> str:
    inside, place = _inside(launcher)
    return (
        f"The job runs outside the watched processes, which only waited for `{launcher}`, so its memory was "
        f"not measured. {inside} To follow a job that is running already, use `leakbench watch --pid PID` "
        f"{place}."
    )


def _inside(launcher: str) -> tuple[str, str]:
    """How to start `watch` inside the launcher, and where `--pid` can see the job."""

    def as_in(command: str) -> str:
        return f"Put `leakbench watch` inside the launcher, as in `{launcher} {command}`."

    if launcher in _BATCH_SYSTEMS:
        return f"Put `leakbench watch` inside the batch script, as in `{_WATCH}`.", _ON_THE_NODE
    if launcher in ("srun", "qrsh", "jsrun", "aprun"):
        return as_in(_WATCH), _ON_THE_NODE
    if launcher in _CONTAINER_ENGINES:
        return f"{as_in(f'run IMAGE {_WATCH}')} {_IN_THE_IMAGE}", _IN_THE_CONTAINER
    if launcher in ("kubectl", "oc"):
        return f"{as_in(f'exec POD -- {_WATCH}')} {_IN_THE_IMAGE}", _IN_THE_CONTAINER
    if launcher == "ssh":
        return f"{as_in(f'HOST {_WATCH}')} {_ON_THAT_MACHINE}", "on that machine"
    return as_in(f"... {_WATCH}"), "on the machine that runs it"
