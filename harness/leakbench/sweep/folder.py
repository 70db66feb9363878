"""A sweep's folder. An earlier sweep in it is replaced, and nothing else ever is."""

import re
import shutil
from pathlib import Path

from leakbench.errors import UsageError
from leakbench.files import check_writable, read_json, write_atomically, write_json
from leakbench.sweep.journal import JOURNAL_FILE
from leakbench.sweep.model import FORMAT, SWEEP_FILE, Sweep, without_parameters
from leakbench.sweep.summary import junit_xml, summary_text
from leakbench.wording import digest

RESULTS, REPORTS = "results", "reports"
_OURS = re.compile(r"\w*-lb[0-9a-f]{8}(\.json)?")


def read_sweep(folder: Path) -> Sweep:
    if not (folder / SWEEP_FILE).is_file():
        if (folder / JOURNAL_FILE).exists():
            raise UsageError(f"{folder} has no {SWEEP_FILE}. Run that sweep again to finish it.")
        raise UsageError(f"{folder} has no {SWEEP_FILE}. Name a folder that `leakbench sweep --out` wrote.")
    return read_json(folder / SWEEP_FILE, Sweep, FORMAT, "Run that sweep again, or name another folder.")


def check_folder(out: Path) -> None:
    foreign = [name for name in ("summary.md", "junit.xml") if (out / name).exists()]
    if (out / SWEEP_FILE).exists():
        read_sweep(out)
    elif foreign and not (out / JOURNAL_FILE).exists():
        raise UsageError(f"{out} holds {', '.join(foreign)}, which no sweep wrote. Choose another --out.")
    check_writable(out / SWEEP_FILE)


def name_for(test_id: str) -> str:
    function = re.sub(r"\W+", "_", without_parameters(test_id).rpartition("::")[2], flags=re.ASCII)
    return f"{function[:60]}-lb{digest(test_id)[:8]}"


def is_ours(path: Path) -> bool:
    return bool(_OURS.fullmatch(path.name))


def write_sweep(out: Path, sweep: Sweep) -> None:
    write_json(out / SWEEP_FILE, sweep)
    write_atomically(out / "summary.md", summary_text(sweep))
    write_atomically(out / "junit.xml", junit_xml(sweep))
    (out / JOURNAL_FILE).unlink(missing_ok=True)
    current = {*(leak.report for leak in sweep.leaks), *(test.result for test in sweep.tests)}
    for path in [*out.glob(f"{RESULTS}/*"), *out.glob(f"{REPORTS}/*")]:
        if is_ours(path) and str(path.relative_to(out)) not in current:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
