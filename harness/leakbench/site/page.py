"""Writes `site/index.html`, alone or with asv's dashboard beside it."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from packaging.utils import canonicalize_name

from leakbench import __version__
from leakbench.asv.export import benchmark_name
from leakbench.asv.project import publish_dashboard
from leakbench.catalog import Case, load_cases
from leakbench.catalog.find import is_built_in
from leakbench.files import write_atomically
from leakbench.history.commit_timeline import CommitTimeline
from leakbench.history.figures import LIVE_GROWTH
from leakbench.history.revisions import Revision
from leakbench.history.store import History
from leakbench.masking import masker
from leakbench.site.answers import answers_of
from leakbench.site.chart import SIDE
from leakbench.site.finds import finds_of
from leakbench.site.grid import sections_of
from leakbench.site.search import names_of, words_of, words_of_find
from leakbench.text import describe
from leakbench.text.summary import summarise
from leakbench.units import format_bytes
from leakbench.wording import counted, each, printable

# A sign and a word for each, so that none is told by colour alone.
STATES = {
    "leak": ("▲", "Still growing after garbage collection and heap trimming. Each cell gives its evidence."),
    "bounded": ("■", "Grew, but levelled off or has a limit. Allow for that much memory."),
    "reclaimable": ("◆", "Grows as top shows it, but can be reclaimed. Each cell says how."),
    "flat": ("●", "No growth above the detection floor."),
    "inconclusive": ("?", "The run ended before the verdict was clear. Run it for longer."),
    "failed": ("✕", "It could not be built or run."),
    "skipped": ("○", "It cannot run on that machine or release."),
    "unmeasured": ("…", "It has no result yet."),
}


def page_path(history: History) -> Path:
    return history.root / "site" / "index.html"


def publish_site(history: History) -> None:
    try:
        publish_dashboard(history)
    finally:
        write_page(history)


def write_page(history: History, commits: CommitTimeline | None = None) -> Path:
    path = page_path(history)
    if commits:
        write_atomically(path, render(history, commits.cases, commits.revisions))
    else:
        write_atomically(path, render(history, load_cases()[0]))
    return path


class _Unindented(PackageLoader):
    """A template's indentation would be repeated for every cell."""

    def get_source(
        self, environment: Environment, template: str
    ) -> tuple[str, str, Callable[[], bool] | None]:
        source, path, is_current = super().get_source(environment, template)
        return "\n".join(line.lstrip() for line in source.splitlines()), path, is_current


def render(history: History, cases: Sequence[Case], commits: Sequence[Revision] | None = None) -> str:
    """With `commits`, the page shows those in place of releases."""
    mask = masker()  # results were masked when they were read, but a private case's own words were not
    templates = Environment(
        finalize=lambda value: mask(value) if type(value) is str else value,
        loader=_Unindented("leakbench.site"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["bytes"] = format_bytes
    templates.tests["web_address"] = lambda text: text.startswith(("https://", "http://"))
    templates.globals.update(
        describe=describe,
        counted=counted,
        summarise=summarise,
        each=each,
        names_of=names_of,
        words_of=words_of,
        words_of_find=words_of_find,
        canonical=canonicalize_name,
        side=SIDE,
        states=STATES,
        live_benchmark=lambda scenario: benchmark_name(scenario.name, LIVE_GROWTH),
    )
    sections = sections_of(history, cases, commits or ())
    answers = answers_of(history, cases) if commits is None else {}
    swept = finds_of(history)
    swept_names = [library.sweep.library for library in swept]
    found = {"leak" for library in swept if library.finds}
    cells = [cell for section in sections for cell in section.cells]
    started = [cell.result.started for cell in cells if cell.result and cell.result.started]
    page = templates.get_template("page.html").render(
        sections=sections,
        axis="release" if commits is None else "commit",
        answers=answers,
        swept=swept,
        swept_sections=[section for section in sections if section.case.spec.swept],
        asked_about=_in_order([*answers, *swept_names]),
        libraries=_in_order(
            [*(table.library for section in sections for table in section.tables), *swept_names]
        ),
        headlines={section.witness.state for section in sections} | found,
        anywhere={cell.state for cell in cells} | found,
        cell_ids={cell.id for cell in cells},
        shown_cases={section.case.name for section in sections},
        counts=Counter(cell.state for cell in cells),
        updated=max(started, default=None),
        machine=history.machine,
        version=__version__,
        own_cases=sum(not is_built_in(section.case.folder) for section in sections),
    )
    return printable(page)


def _in_order(libraries: list[str]) -> list[str]:
    """Sorted, with each library once, in the spelling that comes first."""
    spellings = {canonicalize_name(library): library for library in reversed(libraries)}
    return [spellings[name] for name in sorted(spellings)]
