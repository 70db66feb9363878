"""Why the agent could not be loaded into a process that was running already, and what to do about it."""

from leakbench.model.judgement import Judgement, ProcessNames
from leakbench.model.series import MAIN, Obstacle, Series, Unattached
from leakbench.text.processes import with_scripts

_RESTART = "Start it as `leakbench watch --explain -- COMMAND` next time."
_SENTENCES = {
    Obstacle.OTHER_USER: (
        "it runs as another user. Run leakbench as that user, as in "
        "`sudo -u '#{detail}' leakbench watch ...`."
    ),
    Obstacle.OTHER_NAMESPACE: (
        "it runs in another container or namespace. Run leakbench inside that, with `docker exec`, "
        "`kubectl exec` or `nsenter`."
    ),
    Obstacle.YAMA: (
        "the kernel's Yama setting lets no debugger attach to it. "
        "`sudo sysctl kernel.yama.ptrace_scope=0` allows that until the next boot. Every user "
        "can then debug their own processes."
    ),
    Obstacle.FORBIDDEN: (
        "the system lets no debugger attach to it. In a container, allow that with `--cap-add SYS_PTRACE`."
    ),
    Obstacle.DEBUGGING_OFF: f"it has switched remote debugging off. {_RESTART}",
    Obstacle.NO_DEBUGGER: (
        "that needs gdb on this kind of processor. Install it, as with `apt install gdb` or "
        "`conda install -c conda-forge gdb`."
    ),
    Obstacle.STATIC: f"its Python is a static build, which exports no function to call. {_RESTART}",
    Obstacle.REPLACED: f"its Python or its C library has been replaced on disk since it started. {_RESTART}",
    Obstacle.TOO_OLD: "its Python is older than 3.7. Run it on a newer one.",
    Obstacle.ASLEEP: (
        "its main thread has not woken, and only that thread can load the agent. It will do so when it "
        "next runs. If it waits for ever, as in join() without a timeout, give that wait a timeout, or "
        "start the job as `leakbench watch --explain -- COMMAND`."
    ),
    Obstacle.FAILED: (
        "loading failed ({detail}). Try again, or start the job as `leakbench watch --explain -- COMMAND`."
    ),
}
NO_PYTHON = "--explain found no Python process to look inside, so the job is judged from outside."


def attach_notes(judgement: Judgement, series: Series) -> list[str]:
    """A helper that sleeps or cannot be reached matters only if it grows, or if nothing was reached."""
    growing = {name for finding in judgement.findings for name in finding.processes.parents}
    is_from_outside = bool(series.unattached) and series.is_from_outside
    by_reason: dict[Unattached, list[str]] = {}
    for name, unattached in series.unattached.items():
        if name == MAIN or name in growing or is_from_outside:
            by_reason.setdefault(unattached, []).append(name)
    return [
        f"{with_scripts(ProcessNames.among(names, ()), series)} can be judged only from outside, because "
        + _SENTENCES[unattached.obstacle].format(detail=unattached.detail)
        for unattached, names in by_reason.items()
    ]


def unreadable(user: str) -> str:
    return (
        f"The job runs as {user}, so leakbench can read only its resident memory and its number of threads. "
        "Run leakbench as that user to see its mappings and descriptors too."
    )
