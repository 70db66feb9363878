"""What the page shows: for each case, its variants against releases or commits."""

from collections.abc import Sequence
from datetime import date
from itertools import groupby, pairwise

from msgspec import Struct

from leakbench.asv.export import asv_run_command
from leakbench.catalog import Case
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario, scenarios_of
from leakbench.history.store import History
from leakbench.model.terms import Device, Verdict
from leakbench.results import Result
from leakbench.results.grounds import holders_of
from leakbench.site.chart import Chart, chart_of
from leakbench.text.curves import live_curve, seen_curve
from leakbench.text.describe import run_command
from leakbench.text.summary import Row, cause_rows, handle_rows, holder_rows, site_rows

RECENT_NIGHTS = 60  # the page lists these, and so stays one size; the dashboard has them all
RECENT_COMMITS = 10  # a table has these, and those on both sides of a change in a verdict
RECENT_CHANGES = 8
_SEVERITY = {str(verdict): place for place, verdict in enumerate(Verdict)}


def all_clues(result: Result) -> list[Row]:
    return [*cause_rows(result)[:1], *holder_rows(result), *site_rows(result), *handle_rows(result)]


def clues_of(result: Result | None) -> list[Row]:
    """The most useful first. The cause stands in where neither a holder nor a line is known."""
    if result is None or result.judgement is None:
        return []
    findings = result.judgement.findings
    made, started = site_rows(result)[:1], handle_rows(result)[:1]
    places = [*made, *started] if findings and findings[0].unit == "bytes" else [*started, *made]
    holders = holders_of(result)
    # A cache that levelled off beside a leak is not what holds the leak.
    kind = holders[0].kind if holders and holders[0].accused == result.leaks else None
    if kind in ("container", "native") or (kind == "lost" and not places):
        return [holder_rows(result)[0], *places]
    return places or cause_rows(result)[:1]


class NightSpan(Struct, frozen=True):
    """Nights in a row with one release and one outcome."""

    first: date
    last: date
    release: str | None
    state: str


class Cell(Struct, frozen=True, kw_only=True):
    scenario: Scenario
    revision: Revision
    state: str  # a verdict, or "failed", "skipped", "unmeasured"
    reason: str | None = None
    result: Result | None = None
    control: Result | None = None
    charts: tuple[Chart, ...] = ()
    spans: tuple[NightSpan, ...] = ()
    replay: str | None = None  # for a night, whose packages are not those of `command`

    @property
    def id(self) -> str:
        return f"{self.scenario.name}-{self.revision.name}"

    @property
    def release(self) -> str | None:
        return self.result.release if self.result else self.revision.release

    @property
    def version(self) -> str | None:
        """The release, or the commit's short hash."""
        return self.revision.label if self.revision.commit else self.release

    @property
    def command(self) -> str:
        scenario = self.scenario
        if self.revision.commit:
            return asv_run_command(self.revision, "--bench", f"^{scenario.name}")
        return run_command(scenario.case.name, scenario.variant, self.release, scenario.device)

    @property
    def is_outdated(self) -> bool:
        return self.result is not None and self.scenario.is_outdated(self.result)

    @property
    def clues(self) -> list[Row]:
        return clues_of(self.result)


class GridRow(Struct, frozen=True):
    scenario: Scenario
    cells: tuple[Cell | None, ...]  # None where the variant does not run


class Table(Struct, frozen=True):
    """A case has one for each library that its variants follow."""

    library: str
    columns: tuple[Revision, ...]
    rows: tuple[GridRow, ...]
    commits_left_out: int = 0


class Section(Struct, frozen=True):
    case: Case
    tables: tuple[Table, ...]

    @property
    def cells(self) -> list[Cell]:
        return [cell for table in self.tables for row in table.rows for cell in row.cells if cell]

    @property
    def headline(self) -> list[Cell]:
        """The main variant's cells with its worst verdict. Without a verdict, those that say why."""
        main = [cell for cell in self.cells if cell.scenario.variant == self.case.main_variant]
        cells = [cell for cell in main if cell.state in _SEVERITY]
        cells = [cell for cell in cells if not cell.is_outdated] or cells
        cells = cells or [cell for cell in main if cell.state != "unmeasured"] or main
        own = [cell for cell in cells if cell.scenario == cells[0].scenario]
        gravest = min((cell.state for cell in own), key=lambda state: _SEVERITY.get(state, 0))
        return [cell for cell in own if cell.state == gravest]

    @property
    def witness(self) -> Cell:
        """The newest of the headline's cells that was traced, or else the newest."""
        traced = [cell for cell in self.headline if cell.result and cell.result.attribution]
        return (traced or self.headline)[-1]

    @property
    def states(self) -> set[str]:
        return {cell.state for cell in self.cells}


def sections_of(history: History, cases: Sequence[Case], commits: Sequence[Revision] = ()) -> list[Section]:
    """A section for each case that has any result. `commits` are for the cases that follow commits."""
    releases_and_nights = history.revisions()
    sections = []
    for case in cases:
        scenarios = scenarios_of([case])
        revisions = list(commits) if case.follows_commits else releases_and_nights
        tables = [
            _table(history, [scenario for scenario in scenarios if scenario.library == library], revisions)
            for library in dict.fromkeys(scenario.library for scenario in scenarios)
        ]
        section = Section(case, tuple(tables))
        if any(cell.result for cell in section.cells):
            sections.append(section)
    return sections


def state_of(result: Result) -> str:
    return str(result.verdict or ("skipped" if result.skipped else "failed"))


def _table(history: History, scenarios: list[Scenario], revisions: list[Revision]) -> Table:
    library = scenarios[0].library
    ours = [revision for revision in revisions if revision.library == library]

    def has_results(revision: Revision) -> bool:
        return any(history.path(revision, scenario.name).exists() for scenario in scenarios)

    releases = {revision for revision in ours if revision.release and has_results(revision)}
    releases.update(revision for scenario in scenarios for revision in scenario.pinned)
    nights = [revision for revision in ours[-RECENT_NIGHTS:] if revision.night and has_results(revision)]
    commits = [revision for revision in revisions if revision.commit and has_results(revision)]
    columns = (*sorted(releases), *nights[-1:], *_telling_commits(history, scenarios, commits))
    rows = [
        GridRow(scenario, tuple(_cell(history, scenario, column, nights) for column in columns))
        for scenario in scenarios
    ]
    # A CUDA row that has never run is worth its space only where it is the variant's one row.
    shown = [
        row
        for row in rows
        if row.scenario.device is row.scenario.case.devices(row.scenario.variant)[0]
        or any(cell and cell.result for cell in row.cells)
    ]
    return Table(library, columns, tuple(shown), len([commit for commit in commits if commit not in columns]))


def _telling_commits(history: History, scenarios: list[Scenario], commits: list[Revision]) -> list[Revision]:
    """A column for every commit would make the page grow without end."""
    shown = set(commits[-RECENT_COMMITS:])
    for scenario in scenarios:
        results = ((commit, history.latest(commit, scenario.name)) for commit in commits)
        verdicts = [(commit, result.verdict) for commit, result in results if result and result.decided]
        changes = [(before, after) for (before, old), (after, new) in pairwise(verdicts) if old is not new]
        for change in changes[-RECENT_CHANGES:]:
            shown.update(change)
    return sorted(shown)


def _cell(history: History, scenario: Scenario, revision: Revision, nights: list[Revision]) -> Cell | None:
    result = history.latest(revision, scenario.name)
    if result is None:
        if problem := history.unreadable.get(history.path(revision, scenario.name)):
            return Cell(scenario=scenario, revision=revision, state="failed", reason=problem)
        if revision.release and revision not in scenario.pinned:
            return None
        reason = "It needs an NVIDIA GPU." if scenario.device is Device.CUDA else "It has not been run."
        return Cell(scenario=scenario, revision=revision, state="unmeasured", reason=reason)
    control = _control(history, scenario, revision)
    can_replay = revision.night and result.environment
    return Cell(
        scenario=scenario,
        revision=revision,
        state=state_of(result),
        reason=result.reason,
        result=result,
        control=control,
        charts=_charts(result, control),
        spans=_spans(history, scenario, nights) if revision.night else (),
        replay=history.replay_command(revision, scenario.name) if can_replay else None,
    )


def _control(history: History, scenario: Scenario, revision: Revision) -> Result | None:
    """On the same revision if it ran there, and otherwise on its own newest release."""
    variant = scenario.case.control_of(scenario.variant)
    if variant is None:
        return None
    control = Scenario(scenario.case, variant, scenario.device)
    results = (history.latest(candidate, control.name) for candidate in [revision, *reversed(control.pinned)])
    usable = (result for result in results if result and result.series and result.verdict)
    return next((result for result in usable if not control.is_outdated(result)), None)


def _charts(result: Result, control: Result | None) -> tuple[Chart, ...]:
    if result.series is None:
        return ()
    against = control.series if control else None
    charts = (
        chart_of(title, curve(result.series), curve(against) if against else [])
        for title, curve in (
            ("Live memory, after garbage collection and heap trimming", live_curve),
            ("As top shows it", seen_curve),
        )
    )
    return tuple(filter(None, charts))


def _spans(history: History, scenario: Scenario, nights: list[Revision]) -> tuple[NightSpan, ...]:
    outcomes = [
        (revision.night, (result.release, state_of(result)))
        for revision in nights
        if revision.night and (result := history.latest(revision, scenario.name))
    ]
    spans = []
    for (release, state), group in groupby(outcomes, key=lambda outcome: outcome[1]):
        days = [day for day, _ in group]
        spans.append(NightSpan(days[0], days[-1], release, state))
    return tuple(reversed(spans))
