"""Measures targets one after another, showing and storing each result as it comes."""

from collections.abc import Sequence
from pathlib import Path

from leakbench.catalog import Target
from leakbench.cli import terminal
from leakbench.files import check_writable, is_stream
from leakbench.results import Result, write_results
from leakbench.runner import Settings, run_target


def measure_all(targets: Sequence[Target], settings: Settings, json: Path | None) -> list[Result]:
    check_writable(json)
    results: list[Result] = []
    # A file is rewritten after each result, so that a killed run keeps them. A pipe is written once.
    once = json is not None and is_stream(json)
    try:
        for number, target in enumerate(targets, 1):
            count = f"[{number}/{len(targets)}] " if len(targets) > 1 else ""
            with terminal.progress(count + target.name) as progress:
                results.append(run_target(target, settings, progress))
            try:  # neither a full disk nor a closed pipe costs both copies of the result
                if json and not once:
                    write_results(json, results)
            finally:
                terminal.show_result(results[-1])
    finally:
        if json and (once or not targets):
            write_results(json, results)
    if len(results) > 1:
        terminal.out.print()
        terminal.show_table(results)
    return results
