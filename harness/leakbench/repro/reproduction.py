"""Makes repro.py, and runs it in the stack to see that it shows the leak."""

import re
from collections.abc import Sequence

from msgspec import Struct, structs

from leakbench.catalog import Target
from leakbench.errors import LeakbenchError
from leakbench.measure.containment import run_contained, workload_environment
from leakbench.model.terms import Device
from leakbench.repro.excerpt import excerpt
from leakbench.repro.gauges import Gauge
from leakbench.repro.neighbours import Neighbours, neighbours
from leakbench.repro.pins import Pins, local_extensions, pins_for
from leakbench.repro.script import SCRIPT, script_text
from leakbench.repro.workload import folder_with, source_of
from leakbench.runner import Settings
from leakbench.stacks import Stack
from leakbench.wording import Progress


class Trial(Struct, frozen=True):
    """One run of the script."""

    status: int | None  # None if it had to be stopped
    output: str

    @property
    def leaked(self) -> bool:
        return self.status == 1 and ": LEAK" in self.output  # a syntax error exits 1 too


class Reproduction(Struct, frozen=True, kw_only=True):
    text: str
    neighbours: Neighbours
    pins: Pins
    loops: tuple[Target, ...]  # the one that leaks, then its control if the script has it
    trial: Trial = Trial(None, "")


def reproduce(
    loops: Sequence[Target],
    gauges: Sequence[Gauge],
    stack: Stack,
    settings: Settings,
    progress: Progress,
    tests_a_project: bool,
) -> Reproduction:
    """Makes the script with the first gauge that shows the leak, or with the first gauge if none does.

    `stack` is the stack of the last of the `loops`.
    """
    target = loops[0]
    source = source_of(target)
    # A user's file is kept whole, because its other parts may have side effects that matter.
    workload = excerpt(source, [loop.function for loop in loops] if target.library else None)
    found = neighbours(workload.code, [target.file.parent], stack, tests_a_project)
    if SCRIPT in found.beside:
        raise LeakbenchError(
            f"the workload imports a file named {SCRIPT}, which is the name that the report needs. Rename "
            "that file."
        )
    pins = pins_for(loops[-1].stack if stack.built else None, stack, found.others, found.checkouts)
    extensions = [
        *(checkout.compiled for checkout in found.checkouts),
        *local_extensions(stack, found.others),
    ]
    if "torch" in found.others and target.device is Device.CPU:  # as when it was measured
        loops = [structs.replace(loop, env={"CUDA_VISIBLE_DEVICES": ""} | loop.env) for loop in loops]
    tried = []
    for gauge in gauges:
        progress(f"running {SCRIPT}")
        text = script_text(pins.header, workload, loops, gauge, found.checkouts, extensions)
        draft = Reproduction(text=text, neighbours=found, pins=pins, loops=tuple(loops))
        tried.append(structs.replace(draft, trial=run_script(draft, stack, settings)))
        if tried[-1].trial.leaked:
            return tried[-1]
        if tried[-1].trial.status is None:
            break
    return tried[0]


def run_script(reproduction: Reproduction, stack: Stack, settings: Settings) -> Trial:
    """The case's variables are left to the script, as they will be on a maintainer's machine."""
    env = workload_environment(stack.env, reproduction.loops[0].device)
    env.pop("REPRO_LOOP", None)
    with folder_with({**reproduction.neighbours.beside, SCRIPT: reproduction.text.encode()}) as folder:
        script = folder / SCRIPT
        try:
            completed = run_contained(
                [str(stack.python), str(script)],
                env,
                settings.timeout_s,
                settings.max_memory_bytes,
                sandboxed=reproduction.loops[0].altered,
            )
        except LeakbenchError as error:
            return Trial(None, str(error))
        shown = re.sub(r"(?m)^.*\r(?=.)", "", completed.output)  # keeps a progress bar's last state
        return Trial(completed.returncode, shown.replace(f"{script.parent}/", ""))
