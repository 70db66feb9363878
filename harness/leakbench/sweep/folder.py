"""A sweep's folder. An earlier sweep in it is replaced, except for what someone has worked on."""

import re
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from msgspec import structs

from leakbench.errors import UsageError
from leakbench.files import check_writable, read_json, write_atomically, write_json
from leakbench.masking.data import mask_data
from leakbench.report.folder import remove_draft
from leakbench.results.sweeps import FORMAT, SUMMARY_FILE, SWEEP_FILE, Sweep, without_parameters
from leakbench.sweep.journal import JOURNAL_FILE
from leakbench.text.sweeps import junit_xml, shortfalls, summary_text
from leakbench.wording import digest

RESULTS, REPORTS = "results", "reports"
_OURS = re.compile(r"\w*-lb[0-9a-f]{8}(\.json|-\d+)?")
_SUMMARY = re.compile(r"summary(-\d+)?\.md")


def read_sweep(folder: Path) -> Sweep:
    if not (folder / SWEEP_FILE).is_file():
        if (folder / JOURNAL_FILE).exists():
            raise UsageError(f"{folder} has no {SWEEP_FILE}. Run that sweep again to finish it.")
        raise UsageError(f"{folder} has no {SWEEP_FILE}. Name a folder that `leakbench sweep --out` wrote.")
    return read_json(folder / SWEEP_FILE, Sweep, FORMAT, "Run that sweep again, or name another folder.")


def check_folder(out: Path) -> None:
    foreign = [name for name in (SUMMARY_FILE, "junit.xml") if (out / name).exists()]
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


def write_sweep(out: Path, sweep: Sweep) -> Sweep:
    """Returns the sweep as it was stored, which says where its summary is and what was kept."""
    if replaceable := _unedited_summary(out):
        replaceable.unlink()
    kept_summaries = sorted(path for path in out.glob("summary*.md") if _SUMMARY.fullmatch(path.name))
    kept = list(kept_summaries)
    if not sweep.stopped:  # or it would remove reports on leaks that it has not come to yet
        kept += _remove_stale(out, sweep, kept_summaries)
    names = chain([SUMMARY_FILE], (f"summary-{number}.md" for number in count(2)))
    sweep = structs.replace(
        mask_data(sweep),
        shortfalls=shortfalls(sweep),
        summary=next(name for name in names if not (out / name).exists()),
        kept=tuple(str(path.relative_to(out)) for path in kept),
    )
    write_json(out / SWEEP_FILE, sweep)
    write_atomically(out / sweep.summary, summary_text(sweep))
    write_atomically(out / "junit.xml", junit_xml(sweep))
    if not sweep.stopped:
        (out / JOURNAL_FILE).unlink(missing_ok=True)
    return sweep


def _unedited_summary(out: Path) -> Path | None:
    """The last sweep's summary, if it is still what its sweep.json gives."""
    with suppress(UsageError, OSError):
        earlier = read_sweep(out)
        path = out / Path(earlier.summary).name
        if path.read_bytes() == summary_text(earlier).encode():
            return path
    return None


def _remove_stale(out: Path, sweep: Sweep, kept_summaries: list[Path]) -> list[Path]:
    """Returns the drafts that stay, because someone has worked on them or a kept summary links to them."""
    current = {*(leak.report for leak in sweep.leaks), *(test.result for test in sweep.tests)}
    links = b"".join(path.read_bytes() for path in kept_summaries if path.is_file())
    kept = []
    for path in sorted([*out.glob(f"{RESULTS}/*"), *out.glob(f"{REPORTS}/*")]):
        name = str(path.relative_to(out))
        if not is_ours(path) or name in current:
            continue
        if not path.is_dir():
            path.unlink()
        elif f"{name}/".encode() in links or not remove_draft(path):
            kept.append(path)
    return kept
