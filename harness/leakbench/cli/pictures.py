"""What --plot draws."""

from collections.abc import Sequence
from pathlib import Path

from leakbench.errors import LeakbenchError
from leakbench.files import write_atomically
from leakbench.results import Result, Run, Watched

_MOST_CURVES = 6


def plot(runs: Sequence[Run], file: Path) -> None:
    """Plots a single run in detail, or else the live memory of the first few runs."""
    from leakbench.text.plots import picture, picture_of_several, picture_of_watched

    results = [run for run in runs if isinstance(run, Result) and run.series and run.judgement]
    if isinstance(runs[0], Watched) and runs[0].series:
        image = picture_of_watched(runs[0])
    elif len(results) > 1:
        image = picture_of_several(results[:_MOST_CURVES], len(results))
    elif results:
        image = picture(results[0], None, str)
    else:
        raise LeakbenchError(
            "There is nothing to plot, since no result has both samples and a verdict. Drop --plot, or "
            "measure again."
        )
    write_atomically(file, image)
