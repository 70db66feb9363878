"""The sentences for a judgement's doubts and remarks, and for what could not be measured."""

from collections.abc import Iterator

from leakbench.advice import Advice
from leakbench.model.judgement import WHOLE_TREE, Code, Judgement, Note
from leakbench.model.series import Series
from leakbench.text.attaching import attach_notes
from leakbench.text.processes import title_of
from leakbench.units import HOUR_S, format_bytes
from leakbench.wording import counted

# What each counter's absence means for the verdict.
_IF_UNAVAILABLE = {
    "heap": (
        "The heap counter is unavailable, so the detection floor is higher. "
        "It needs a Python that uses the malloc of glibc 2.33 or later."
    ),
    "python": (
        "This Python's allocator reports no sizes (as with mimalloc), "
        "so the size of Python objects is estimated from resident memory."
    ),
    "pss_anonymous": "/proc/PID/smaps_rollup is unavailable, so pages copied after a fork cannot be seen.",
    "rss_file": "This kernel does not break RSS down, so pages of mapped files cannot be told from the rest.",
}
_NO_AGENT = (
    "leakbench could not look inside any Python process, so it measured only resident memory. "
    "The detection floor is higher."
)

_WATCH = "leakbench watch -- python job.py"
_ON_THE_NODE = "on the node that runs it"
_IN_THE_CONTAINER = "inside its container"
_IN_THE_IMAGE = "leakbench must be installed in the image."
_ON_THAT_MACHINE = "leakbench must be installed on that machine."
_BATCH_SYSTEMS = ("sbatch", "qsub", "bsub")
_CONTAINER_ENGINES = ("docker", "podman", "nerdctl")


def notes_of(judgement: Judgement, series: Series, advice: Advice) -> tuple[str, ...]:
    # The findings say what is still rising, and `_gaps` says which counts failed.
    doubts = [
        doubt
        for doubt in judgement.doubts
        if doubt.code != Code.STILL_RISING and (doubt.code != Code.COUNT_FAILED or doubt.name)
    ]
    if Code.INTERRUPTED in judgement.doubt_codes:  # it is time that the run lacked, and not steps
        doubts = [doubt for doubt in doubts if doubt.code != Code.TOO_FEW_STEPS]
    sentences = [
        *series.notes,
        *(_sentence(note, judgement, series, advice) for note in doubts),
        *attach_notes(judgement, series),
        *_gaps(judgement, series),
        *(_sentence(note, judgement, series, advice) for note in judgement.remarks),
    ]
    return tuple(dict.fromkeys(sentences))


def _sentence(note: Note, judgement: Judgement, series: Series, advice: Advice) -> str:
    process, name, amount = title_of(note.process, series), note.name, note.amount
    is_stepped = judgement.seconds_per_step is not None
    match note.code:
        case Code.TOO_FEW_STEPS:
            return f"{amount:,.0f} steps are too few for a verdict."
        case Code.TOO_BRIEF:
            return f"{process or 'The job'} ran too briefly after its imports for a verdict."
        case Code.GREW_AT_THE_END:
            who = "The job" if process == WHOLE_TREE else process
            return (
                f"{who} grew by {format_bytes(amount)} at the end of the run. "
                "That may be its last piece of work, or the start of a leak."
            )
        case Code.WARMING_UP:
            return "The growth is small for a run of this length, so a library may only have been warming up."
        case Code.ONLY_STARTED:
            return (
                f"{process} grew as it started, and has been idle ever since. Watch it while it is working."
            )
        case Code.CACHE_STILL_FILLING:
            when = f"step {amount:,.0f}" if is_stepped else f"second {amount:,.0f}"
            return (
                f"{name} is still filling, and its entries may account for this growth. "
                f"It would be full near {when}. A run of twice that length would tell."
            )
        case Code.COUNT_FAILED:
            return (
                f"{name} was still filling when the count of containers failed, "
                "so it may account for this growth."
            )
        case Code.AWAITS_COLLECTION:
            return (
                f"The growth of {process} may be garbage in reference cycles, which no full collection has "
                "looked at yet. With --explain, leakbench triggers a collection to find out."
            )
        case Code.MAY_RESTART:
            return (
                f"{process} grew for as long as it ran, but another worker then replaced it. "
                "If workers restart after each epoch, this growth does not add up."
            )
        case Code.TOO_NOISY:
            return (
                f"The memory of {process} swings so much that a leak of {format_bytes(amount * HOUR_S)} "
                "per hour would not have shown."
            )
        case Code.HIT_A_LIMIT:
            return "The run reached a limit on its time or its growth before a trend was clear."
        case Code.INTERRUPTED:
            so_far = f" {name} had gained the most by then, {format_bytes(amount)}." if name else ""
            return f"The run was interrupted, so it cannot rule out a leak.{so_far}"
        case Code.PROVISIONAL:
            return (
                "The run was interrupted, so this verdict is provisional. "
                "A cache that was still filling would look the same."
            )
        case Code.ENDED_ON_PROOF:
            lines = [container.added_at for container in series.containers if container.path == name]
            return (
                f"The run ended early, because {max(lines)} goes on adding to {name}, and leakbench "
                "found no code that takes entries out. A second leak that starts later would have been "
                "missed."
            )
        case Code.COUNTER_LOST:
            return f"The counter {name} became unreadable, so a leak could be missed."
        case Code.OUTSIDE_THE_TREE:
            return how_to_watch(name)
        case Code.PEAKS_CLIMB:
            return (
                f"{process} keeps falling back to the same level, but its peaks climb by "
                f"{format_bytes(amount * HOUR_S)} per hour. If they go on, it will run out of memory."
            )
        case Code.SHORT_RUN:
            return (
                f"A cache of more than {amount:,.0f} entries would look the same. "
                f"A longer run would rule that out. {advice.more_time}"
            ).rstrip()
        case Code.FASTER_BEFORE:
            return (
                f"{process} first grew much faster, by {format_bytes(amount)}, as a job does while it loads "
                "its data. The rate is that of the growth since then."
            )
        case Code.MEMORY_MOVED:
            return (
                f"Memory that {process} gains is being freed elsewhere in the job, so only the difference "
                "counts as growth. The floor of a clean verdict allows for a leak that this could hide."
            )
        case Code.ENTRIES_MOVED:
            return (
                f"{name} gains entries, but {process} does not grow, because another container loses as "
                "much. The floor allows for a leak that this could hide."
            )
        case Code.FREED_BY_RESTARTS:
            return (
                f"Each worker grows by up to {format_bytes(amount)}, which is freed only when the worker "
                "restarts. To see whether it is a leak, watch the job with persistent workers."
            )
        case Code.BRIEF_PROCESSES:
            return f"{counted(round(amount), 'Python process')} ran too briefly to be judged."
    raise ValueError(f"there is no sentence for {note.code}")


def _gaps(judgement: Judgement, series: Series) -> Iterator[str]:
    readings = [reading for sample in series.samples for reading in sample.seen.values()]
    has_agents = any("python_blocks" in reading or "heap" in reading for reading in readings)
    # A job may also have ended before its agent could answer.
    is_explained = series.attached or series.launcher or Note(Code.TOO_BRIEF) in judgement.doubts
    if readings and not has_agents and not is_explained:
        yield _NO_AGENT
    for name in judgement.unavailable:
        if name in series.unreadable:
            yield f"leakbench could not read the memory counter {name} ({series.unreadable[name]})."
        # A process that ends or forks while it is read can lack a counter that the kernel has.
        is_lacking = has_agents if name in ("heap", "python") else name in series.kernel_lacks
        if name in _IF_UNAVAILABLE and is_lacking and not any(name in reading for reading in readings):
            yield _IF_UNAVAILABLE[name]
    for name, why in series.uncounted.items():
        if name in series.samples[-1].seen:
            title = title_of(name, series)
            yield f"The containers of {title} could not be counted ({why}), so only its trend was judged."
    arenas = [reading["python_arenas"] for reading in readings if "python_arenas" in reading]
    if 0 in arenas[:1] or 2 * arenas.count(0) > len(arenas):  # a trace also hides them, for a while
        yield "With PYTHONMALLOC=malloc, Python's objects cannot be told from the native heap."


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
