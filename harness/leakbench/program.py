"""Runs a command-line program so that it exits with 1 only for a finding.

Left alone, Python exits with 1 on any exception, and Typer and Rich do on a closed pipe.
"""

import errno
import io
import os
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import typer

from leakbench.errors import Exit, exit_on_error
from leakbench.masking import learn
from leakbench.masking.stream import MaskedStream
from leakbench.wording import printable


def run_program(start: Callable[[], object]) -> None:
    output = guard_streams()
    learn(shlex.join(sys.argv[1:]))
    try:
        with exit_on_any_error():
            start()
    except SystemExit as ending:
        if loss := output.loss():
            print(f"leakbench: {loss}", file=sys.stderr)
            sys.exit(ending.code or Exit.UNMEASURED)
        raise


@contextmanager
def exit_on_any_error() -> Iterator[None]:
    """Turns any exception into a message and an exit code.

    Each command needs it too. Otherwise Typer handles some failures first, with its own exit codes.
    """
    try:
        with exit_on_error():
            yield
    except (typer.Exit, typer.BadParameter):
        raise
    except Exception:
        print(printable(traceback.format_exc()), file=sys.stderr)
        print("leakbench: This is a bug in leakbench. Please report it with the text above.", file=sys.stderr)
        sys.exit(Exit.UNMEASURED)


class Output(io.FileIO):
    """Remembers a write that failed instead of raising, so that the work goes on."""

    _failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return os.write(self.fileno(), data)
        except OSError as error:
            self._failure = error
            return len(data)

    def loss(self) -> str | None:
        """Returns a message if output was lost. A closed pipe is no loss, since its reader wanted no more."""
        if self._failure is None or self._failure.errno == errno.EPIPE:
            return None
        return f"Cannot write standard output: {self._failure.strerror}. Send it somewhere else."


def guard_streams() -> Output:
    """From here on, printing cannot fail, and shows no secret. Returns standard output."""
    # Fills any closed standard descriptor, or the next file opened would take its number and be printed into.
    # Children do not inherit the filling, so a watched command still finds its stream closed.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    output = Output(1, "w", closefd=False)
    sys.stdout = _as_text(output, sys.stdout)
    sys.stderr = _as_text(Output(2, "w", closefd=False), sys.stderr)
    return output


def _as_text(output: Output, original: TextIO | None) -> TextIO:
    encoding = original.encoding if original else "utf-8"
    return MaskedStream(io.BufferedWriter(output), encoding, errors="replace", line_buffering=True)
