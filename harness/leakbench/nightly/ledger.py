"""What earlier nights have accepted and reported: `findings/MACHINE/CASE.json`."""

from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from leakbench.history.store import History
from leakbench.model.terms import Device
from leakbench.nightly.changes import Baseline, ChangeKind
from leakbench.results.packages import PackageChange
from leakbench.results.stored import Stored

FORMAT = 1
RECENT = timedelta(days=7)  # for this long a finding stays in the summary, and its issue is kept up to date
REMEDY = (
    "Restore it from a copy. Otherwise the nightly job renames it to NAME.unreadable and starts a new one, "
    "so its findings may be reported again."
)


class Change(Struct, frozen=True, kw_only=True):
    kind: ChangeKind
    variant: str
    device: Device
    library: str
    release: str
    before: str  # the outcome in words
    after: str
    since: str | None  # the last good revision
    packages: tuple[PackageChange, ...] | None
    replay: str | None = None  # the command, where a stack was built
    report: str | None = None  # the bundle's folder, within the history's
    evidence: tuple[str, ...] = ()  # who holds a leak, and where it is allocated


class NightlyFinding(Struct, frozen=True, kw_only=True):
    """Everything that one run confirmed about one case, the most serious change first."""

    case: str
    night: date
    changes: Annotated[tuple[Change, ...], Meta(min_length=1)]

    @property
    def title(self) -> str:
        first = self.changes[0]
        return f"{self.case}: {first.kind.phrase} with {first.library} {first.release}"


class Ledger(Struct, frozen=True, kw_only=True):
    known: dict[str, Baseline] = {}  # by scenario
    findings: tuple[NightlyFinding, ...] = ()


class _StoredBaseline(Struct, frozen=True):
    reference: Stored | None = None
    last_good: Stored | None = None
    last_good_revision: str | None = None
    broken: bool = False


class _StoredLedger(Struct, frozen=True):
    format: int = FORMAT
    known: dict[str, _StoredBaseline] = {}
    findings: tuple[NightlyFinding, ...] = ()


def read_ledger(history: History, case: str) -> Ledger:
    """An unreadable ledger counts as empty: a finding may then be repeated, but none is missed."""
    stored = history.read_document(_path(history, case), _StoredLedger, FORMAT, REMEDY) or _StoredLedger()
    known = {name: Baseline(**_converted(baseline, Stored.result)) for name, baseline in stored.known.items()}
    return Ledger(known=known, findings=stored.findings)


def write_ledger(history: History, case: str, ledger: Ledger) -> None:
    known = {
        name: _StoredBaseline(**_converted(baseline, Stored.of)) for name, baseline in ledger.known.items()
    }
    history.write_document(_path(history, case), _StoredLedger(FORMAT, known, ledger.findings))


def _converted(baseline: Struct, convert: Callable[[Any], object]) -> dict[str, Any]:
    fields = structs.asdict(baseline)
    return fields | {name: convert(fields[name]) for name in ("reference", "last_good") if fields[name]}


def findings_since(history: History, first_night: date) -> list[NightlyFinding]:
    cases = sorted(path.stem for path in _path(history, "*").parent.glob("*.json"))
    findings = (finding for case in cases for finding in read_ledger(history, case).findings)
    return sorted(
        (finding for finding in findings if finding.night >= first_night), key=lambda finding: finding.night
    )


def _path(history: History, case: str) -> Path:
    return history.root / "findings" / history.machine / f"{case}.json"
