"""`leakbench.check`, for scripts and notebooks."""

import linecache
import marshal
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any, Literal

import cloudpickle

from leakbench.advice import PYTHON_API
from leakbench.catalog import Target
from leakbench.errors import LeakbenchError, UsageError, explained, require_linux
from leakbench.explaining import run_explained
from leakbench.masking import mask
from leakbench.masking.data import mask_data
from leakbench.masking.literals import learn_cell, learn_file
from leakbench.measure.containment import INSIDE
from leakbench.model.terms import Settings, default_timeout_s
from leakbench.results.grounds import sites_of
from leakbench.text.summary import as_text


@dataclass(frozen=True)
class Checked:
    """What `check` found. Printing it gives the same text as `leakbench check`."""

    verdict: Literal["leak", "inconclusive", "bounded", "reclaimable", "flat"]
    cause: str | None
    bytes_per_step: float
    holder: str | None  # the path of the container that grew most, such as "trainer.history"
    own_line: str | None  # with `explain`: FILE.py:LINE, where your code allocates the most
    evidence: Literal["lost", "holder", "trend"] | None  # what a leak rests on
    doubts: tuple[str, ...]  # the codes of what kept the run from a firmer answer
    _text: str = field(repr=False)

    @property
    def leaks(self) -> bool:
        """Raises `LeakbenchError` if the verdict is inconclusive, so that `assert not leaks` cannot pass."""
        if self.verdict == "inconclusive":
            raise LeakbenchError(
                "The check was inconclusive, so it is not known whether the function leaks. Give it a larger "
                f"budget, without quick=True, or look at `verdict` first.\n{self._text}"
            )
        return self.verdict == "leak"

    def __str__(self) -> str:
        return self._text

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self._text)


def check(
    function: Callable[[], object], *, quick: bool = False, explain: bool = False, budget: float | None = None
) -> Checked:
    """Says whether a function leaks. Each call is one step, or each `yield` if it is a generator.

    A copy of the function runs in a fresh process. `quick` makes the run short, `explain` also finds the line
    that allocates the memory, and `budget` is the most seconds to spend in steps.

    Raises `LeakbenchError` if the function cannot be copied, or fails.
    """
    require_linux()
    if not callable(function):
        raise UsageError(
            f"check needs a function, but got a value of type {type(function).__name__}. Leave out the "
            "parentheses: write check(step), not check(step())."
        )
    if budget is not None and not 0 < budget < float("inf"):
        raise UsageError(f"budget={budget} is not a time. Give a number of seconds above zero.")
    if code := getattr(function, "__code__", None):
        learn_file(Path(code.co_filename))
    timeout_s = default_timeout_s(budget)
    settings = Settings(
        quick=quick, explain=explain, budget_s=budget, timeout_s=timeout_s, cwd=Path.cwd(), advice=PYTHON_API
    )
    with explained(), tempfile.TemporaryDirectory(prefix="lb-") as folder:
        _store(function, Path(folder, "function"))
        target = Target(
            case="check",
            variant=getattr(function, "__name__", type(function).__name__),
            file=INSIDE / "leakbench_copied.py",
            function="copied",
            env={"LEAKBENCH_FUNCTION": f"{folder}/function", "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        result = mask_data(run_explained(target, settings))
    if result.judgement is None:
        raise LeakbenchError(result.reason)
    holders = sorted(result.judgement.holders, key=lambda holder: not holder.accused)
    return Checked(
        verdict=result.judgement.verdict.value,
        cause=result.cause.value if result.cause else None,
        bytes_per_step=result.bytes_per_step,
        holder=holders[0].path if holders else None,
        own_line=next((site.own_line for site in sites_of(result)), None),
        evidence=result.judgement.evidence,
        doubts=result.judgement.doubt_codes,
        _text=as_text(result, mask(target.variant), PYTHON_API),
    )


def _from_its_cell(code: CodeType, folder: Path) -> CodeType:
    """Code from a notebook gets a file with its cell's text, and a name such as "In[4]"."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    number = getattr(shell.compile, "_filename_map", {}).get(code.co_filename) if shell else None
    if number is None:
        return code
    file, text = folder / f"In[{number}]", "".join(linecache.getlines(code.co_filename))
    learn_cell(text)
    file.write_text(text, encoding="utf-8")
    constants = [
        _from_its_cell(part, folder) if isinstance(part, CodeType) else part for part in code.co_consts
    ]
    return code.replace(co_filename=str(file), co_consts=tuple(constants))


def _store(function: Callable[[], object], path: Path) -> None:
    """Pickles the function so that its globals are loaded into a module, where holders can be found."""
    names, stand_in = getattr(function, "__globals__", vars(sys.modules["__main__"])), dict[str, object]()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> tuple[str, str] | None:
            module = names.get("__name__", "__main__"), names.get("__file__") or f"{os.getcwd()}/notebook"
            return module if value is stand_in else None

        def reducer_override(self, value: object) -> object:
            """cloudpickle would drop the name of the file that the code is from."""
            if isinstance(value, CodeType):
                return marshal.loads, (marshal.dumps(_from_its_cell(value, path.parent)),)
            return super().reducer_override(value)

    with path.open("wb") as file:
        pickler = Pickler(file)
        pickler.globals_ref[id(names)] = stand_in
        try:
            pickler.dump(function)
        except Exception as error:
            raise UsageError(
                f"The function cannot be copied into a fresh process ({error}). Write it as a generator "
                "that makes such objects itself, and then yields after each step."
            ) from error
