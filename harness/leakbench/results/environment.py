"""Records where a result was measured."""

import hashlib
import os
import platform
from functools import cache
from pathlib import Path

import psutil
from msgspec import structs

import leakbench
from leakbench.catalog import StackSpec, Target
from leakbench.catalog.names import source_of
from leakbench.masking import learn_environment
from leakbench.masking.literals import learn_file
from leakbench.measure.nvml import visible_name
from leakbench.model.terms import Device
from leakbench.results.runs import Environment
from leakbench.stacks import lock_digest
from leakbench.stacks.model import Stack
from leakbench.stacks.sources import public_url
from leakbench.wording import digest


def describe_machine(gpu: str | None = None) -> Environment:
    return Environment(
        leakbench=leakbench.__version__,
        kernel=platform.release(),
        architecture=platform.machine(),
        libc=" ".join(platform.libc_ver()),
        cpu_count=os.cpu_count(),
        memory_bytes=psutil.virtual_memory().total,
        gpu=gpu,
    )


def describe_environment(target: Target, stack: Stack) -> Environment:
    """Every measurement begins with this, so here its secrets are learnt, before it can print any."""
    learn_file(target.file)
    learn_environment(target.env)
    return structs.replace(
        describe_machine(visible_name(os.environ | target.env) if target.device is Device.CUDA else None),
        python=stack.python_version,
        packages=stack.packages,
        stack=_without_paths(stack.named(target.stack)) if stack.built and target.stack else None,
        env=target.env,
        lock=lock_digest(target) if stack.built else None,
        harness=_digest_of_leakbench() if target.library else None,
    )


@cache
def _digest_of_leakbench() -> str:
    folder = Path(leakbench.__file__).parent
    contents = hashlib.sha256()
    for file in sorted(folder.rglob("*.py")):
        contents.update(file.read_bytes())
    return digest(contents.hexdigest())


def _without_paths(spec: StackSpec) -> StackSpec:
    pypi = [
        str(structs.replace(source, url=public_url(source.url) or "file:local")) if source else text
        for text, source in zip(spec.pypi, map(source_of, spec.pypi), strict=True)
    ]
    library = spec.library
    if library and library.repository:
        library = structs.replace(library, repository=public_url(library.repository) or "file:local")
    return structs.replace(spec, pypi=tuple(pypi), library=library)
