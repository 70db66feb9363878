"""What a build finds in place of a compiler when the stack has none. The system's is never used.

It fails, and leaves a mark, because a build with an optional extension swallows the failure.
"""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from leakbench.stacks.builder.commands import CommandError
from leakbench.stacks.cache import key_of, store

NO_COMPILER = "leakbench-has-no-compiler-in-this-stack"
_SCRIPT = f'#!/bin/sh\n: > "$0.called"\necho {NO_COMPILER} >&2\nexit 1\n'


def with_stand_in(env: Mapping[str, str]) -> dict[str, str]:
    script = _script()
    script.parent.mkdir(exist_ok=True)
    script.write_text(_SCRIPT)
    script.chmod(0o755)
    script.with_suffix(".called").unlink(missing_ok=True)
    # It goes by its bare name, because builds split these variables at spaces.
    return {**env, "CC": NO_COMPILER, "CXX": NO_COMPILER, "PATH": f"{script.parent}{os.pathsep}{env['PATH']}"}


def was_called() -> bool:
    return _script().with_suffix(".called").exists()


def refuse_fallbacks(output: str, python: Path) -> None:
    """Raises if uv, which printed `output`, made or installed a wheel that wanted a compiler."""

    def note_on(release: str) -> Path:
        return store() / "uv" / "wants-a-compiler" / key_of(release, python.resolve().name)

    if was_called():
        # uv keeps such a wheel, and will give it to the next stack without a build.
        for release in re.findall(r"(?m)^\s*Built (\S+==\S+)", output):
            note_on(release).parent.mkdir(parents=True, exist_ok=True)
            note_on(release).touch()
    wanting = [release for release in re.findall(r"(?m)^ \+ (\S+==\S+)", output) if note_on(release).exists()]
    if wanting or was_called():
        raise CommandError(f"Failed to build `{', '.join(wanting) or 'a package'}`: {NO_COMPILER}")


def _script() -> Path:
    return Path(tempfile.gettempdir(), "stand-in", NO_COMPILER)  # each builder has its own temporary folder
