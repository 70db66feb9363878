"""The page's answers to "is my version affected?": what the cases know, and this history's results on top.

The known releases cut a library's versions into ranges, and each range has one answer. The page's script has
only to find the range.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from packaging.utils import canonicalize_name
from packaging.version import Version

from leakbench.catalog import Case
from leakbench.catalog.answers import Answer, Outlook, answer_for
from leakbench.catalog.knowledge import (
    Subject,
    contradicts_case,
    knowledge_of,
    libraries_of,
    speaks_for_case,
    subjects_of,
)
from leakbench.catalog.measured import MEASURED_FILE
from leakbench.history.measurements import StoredRun, runs_of
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario, scenarios_of
from leakbench.history.store import History
from leakbench.text.answers import LABELS, answer_text
from leakbench.text.describe import run_command, verdict_text

# The state whose colour and sign an answer is shown with.
_STATES = {
    Outlook.AFFECTED: "leak",
    Outlook.LIKELY_AFFECTED: "leak",
    Outlook.MISUSE: "leak",
    Outlook.LIKELY_MISUSE: "leak",
    Outlook.DISPUTED: "inconclusive",
    Outlook.UNKNOWN: "inconclusive",
    Outlook.UNMEASURED: "unmeasured",
    Outlook.LOOK_ALIKE: "reclaimable",
    Outlook.LIKELY_LOOK_ALIKE: "reclaimable",
    Outlook.LIKELY_UNAFFECTED: "flat",
    Outlook.UNAFFECTED: "flat",
}


class RangeAnswer(Struct, frozen=True):
    versions: str  # the range, such as "1.6.2" or "Before 1.6.2"
    outlook: Outlook
    text: str
    measured_on: tuple[Revision, ...] = ()

    @property
    def label(self) -> str:
        return LABELS[self.outlook]

    @property
    def state(self) -> str:
        return _STATES[self.outlook]


class ScenarioAnswers(Struct, frozen=True):
    scenario: Scenario
    releases: tuple[str, ...]
    answers: tuple[RangeAnswer, ...]  # before the first release, on it, after it, on the second, and so on

    @property
    def command(self) -> str:
        scenario = self.scenario
        return run_command(scenario.case.name, scenario.variant, "VERSION", scenario.device)


def answers_of(history: History, cases: Sequence[Case]) -> dict[str, list[list[ScenarioAnswers]]]:
    """For each library, the answers of each of its cases, measured here or not."""
    revisions = history.revisions()
    libraries = defaultdict(list)
    spellings: dict[str, str] = {}
    for case in cases:
        runs: list[StoredRun] = []
        for scenario in scenarios_of([case]):
            if speaks_for_case(case, scenario.variant):
                runs += runs_of(history, scenario, revisions)
        known = knowledge_of(case)
        if known.error:
            history.unreadable[case.folder / MEASURED_FILE] = str(known.error)
        measurements = [*known.measurements, *(run.measurement for run in runs if run.result.decided)]
        for library in libraries_of(case):
            answers = [_answers(subject, runs) for subject in subjects_of(case, library, measurements)]
            if answers:
                libraries[spellings.setdefault(canonicalize_name(library), library)].append(answers)
    return dict(libraries)


def _answers(subject: Subject, runs_of_case: list[StoredRun]) -> ScenarioAnswers:
    scenario = Scenario(subject.case, subject.variant, subject.device)
    runs = [run for run in runs_of_case if run.scenario.name == scenario.name]
    spellings = {Version(run.release): run.release for run in runs}
    spellings |= {release.version: release.name for release in subject.releases}
    names = [spellings[version] for version in sorted(spellings)]
    answers = []
    for before, after in zip([None, *names], [*names, None], strict=True):
        answers.append(_between(subject, before, after))
        if after:
            answers.append(_on_release(subject, after, runs))
    return ScenarioAnswers(scenario, tuple(names), tuple(answers))


def _between(subject: Subject, before: str | None, after: str | None) -> RangeAnswer:
    older = tuple(release for release in subject.releases if before and release.version <= Version(before))
    answer = Answer(subject, older, within=(), newer=subject.releases[len(older) :])
    if before and after:
        versions = f"Between {before} and {after}"
    elif before:
        versions = f"After {before}"
    else:
        versions = f"Before {after}" if after else "Any version"
    return RangeAnswer(versions, answer.outlook, answer_text(answer))


def _on_release(subject: Subject, name: str, runs_of_scenario: list[StoredRun]) -> RangeAnswer:
    answer = answer_for(subject, Version(name))
    runs = [run for run in runs_of_scenario if Version(run.release) == Version(name)]
    if not answer.within:
        tried = f"A run on this release gave no verdict ({verdict_text(runs[-1].result)})."
        return RangeAnswer(name, answer.outlook, f"{tried} {answer_text(answer)}")
    revisions = {run.measurement: run.revision for run in runs if run.result.decided}
    measured_on = [revisions[found] for found in answer.within[0].measurements if found in revisions]
    text = answer_text(answer)
    if any(contradicts_case(subject.case, found) for found in answer.within[0].measurements):
        text += " The case expects another verdict here, and leakbench audit gives that one."
    return RangeAnswer(name, answer.outlook, text, tuple(measured_on))
