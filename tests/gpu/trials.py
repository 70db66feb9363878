"""Everything that `make test-gpu` tries: each a command, and what its result must say."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from calibration.scoring import mistakes
from gpu import jobs, planted_cuda
from leakbench.catalog import load_cases
from leakbench.model.terms import Device

BUDGET_S = 15
PLANTED_CASES = Path(__file__).with_name("cases")


@dataclass(frozen=True)
class Trial:
    name: str
    arguments: tuple  # leakbench's, with {device} and {folder} still to be filled in
    mistakes: Callable[[dict], list[str]]
    needs: tuple[str, ...] = ("torch",)  # modules
    status: int | None = None  # the exit code that it must have
    builds: bool = False  # it runs on its case's stack, not in this interpreter
    tries_a_skip: bool = False  # being skipped is the outcome that it checks


def library_of(name):
    return next((library for library in ("jax", "cupy") if library in name), "torch")


def planted():
    for name, truth in planted_cuda.TRUTHS.items():
        target = f"{planted_cuda.__file__}:{name}"
        arguments = "check", target, "--device", "{device}", "--budget", BUDGET_S
        yield Trial(name, arguments, partial(mistakes, truth), (library_of(name),))
    arguments = "check", f"{planted_cuda.__file__}:sees_no_gpu", "--quick"
    yield Trial("a_cpu_run_sees_no_gpu", arguments, partial(mistakes, planted_cuda.Truth("flat")))


def unexpected(result):
    """The exit code cannot tell, since an expectation that is still unverified fails no run."""
    expected = (result["expectation"] or {}).get("verdicts", [result["verdict"]])
    if result["verdict"] in expected:
        return []
    return [f"{result['verdict']}, not {' or '.join(expected)}"]


def variants():
    for case in load_cases()[0]:
        for name in (name for name in case.spec.variants if Device.CUDA in case.devices(name)):
            target = f"{case.name}:{name}"
            arguments = "run", target, "--device", "{device}"
            # A variant that is tied to one commit stands for that stack, so no other may verify it.
            if all(case.commit_of(name, release) for release in case.releases(name)):
                yield Trial(target, arguments, unexpected, needs=(), builds=True)
            else:
                yield Trial(target, (*arguments, "--python", sys.executable), unexpected)


def unexplained(library, result):
    """Only PyTorch keeps a history. For the others, the line is that of the array's record on the host."""
    holder, site = ((result[key] or [{}])[0] for key in ("holders", "sites"))
    lines = Path(jobs.__file__).read_text().splitlines()
    line = 4 + next(index for index, text in enumerate(lines) if text.startswith(f"def with_{library}"))
    checks = {
        "verdict": (result["verdict"], result["cause"]) == ("leak", "cuda"),
        "holder": (holder.get("path") or "").endswith("KEPT") and holder["gpu_share"] > 0.9,
        "line": (site.get("own_line") or "").endswith(f":{line}") and site["gpu"] == (library == "torch"),
    }
    return [f"the {name} is wrong" for name, right in checks.items() if not right]


def unwatched(result):
    told = {"card": result["environment"]["gpu"], "time left": result["seconds_left"]}
    return unexplained("torch", result) + [f"it gives no {name}" for name, value in told.items() if not value]


def not_skipped(result):
    return [] if "has no kernels for" in (result["reason"] or "") else ["it was not skipped for its kernels"]


def commands():
    for library in ("torch", "jax", "cupy"):
        target = f"{jobs.__file__}:with_{library}", "--device", "{device}", "--steps", 400
        yield Trial(
            f"explain_{library}", ("check", *target, "--explain"), partial(unexplained, library), (library,)
        )
        # It exits 0 only if repro.py shows the leak too.
        arguments = "report", *target, "--out", "{folder}/report"
        is_a_leak = partial(mistakes, planted_cuda.Truth("leak", "cuda", jobs.SIZE))
        yield Trial(f"report_{library}", arguments, is_a_leak, (library, "matplotlib"), status=0)
    job = sys.executable, jobs.__file__, "{device}"
    yield Trial("watch_torch", ("watch", "--explain", "--timeout", 60, "--", *job), unwatched)
    arguments = "run", "no_kernels", "--device", "{device}"
    yield Trial("skip_without_kernels", arguments, not_skipped, needs=(), tries_a_skip=True)


# The longest come first, so that the last to end are short.
TRIALS = [*variants(), *commands(), *planted()]
