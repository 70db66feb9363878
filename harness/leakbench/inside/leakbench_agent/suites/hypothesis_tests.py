"""Makes a Hypothesis test quick to repeat, and keeps the repeats away from its database.

Each run tries a few examples, from one of a few seeds in turn. All the seeds together try about as many as
an ordinary run does. After that no input is new, so no cache in Hypothesis or the library goes on filling.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SEEDS = 10
_EXAMPLES_PER_RUN = 10


def move_storage() -> None:
    """Gives Hypothesis a folder of its own in place of `.hypothesis`. Call it before that is imported."""
    import shutil
    import tempfile

    theirs = os.environ.get("HYPOTHESIS_STORAGE_DIRECTORY") or ".hypothesis"
    ours = os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = tempfile.mkdtemp(prefix="hypothesis-")
    try:  # these tables take seconds to compute
        shutil.copytree(os.path.join(theirs, "unicode_data"), os.path.join(ours, "unicode_data"))
    except OSError:
        shutil.rmtree(os.path.join(ours, "unicode_data"), ignore_errors=True)


class Examples:
    """Chooses the examples of every `@given` function and state machine that a run reaches."""

    def __init__(self) -> None:
        self.were_drawn = False  # in the latest run
        self._seed = 0
        self._is_in_charge = False

    def start_run(self, number: int) -> None:
        self.were_drawn = False
        self._seed = number % SEEDS
        if not self._is_in_charge and "hypothesis.core" in sys.modules:
            self._is_in_charge = True
            _overrule_settings(sys.modules["hypothesis"])
            self._choose_seeds(sys.modules["hypothesis.core"])

    def forget_run(self) -> None:
        if not self.were_drawn:
            return
        # A strategy that the test builds from a new lambda or object would be cached anew in each run.
        getattr(sys.modules["hypothesis.strategies"].from_type, "__clear_cache", lambda: None)()
        # Its keys are weak, but each value holds its own key, so one entry stays for every run.
        getattr(sys.modules.get("hypothesis.internal.conjecture.data"), "_DRAW_CHOICE_DATA", {}).clear()

    def _choose_seeds(self, core: Any) -> None:
        from random import Random

        def get_random(test: object, wrapped_test: Any) -> Random:
            self.were_drawn = True
            wrapped_test._hypothesis_internal_use_generated_seed = None
            return Random(self._seed)

        core.get_random_for_wrapped_test = get_random


def _overrule_settings(hypothesis: Any) -> None:
    """On the class, so that it holds whatever a profile or a decorator says."""
    settings = hypothesis.settings
    health_checks = tuple(hypothesis.HealthCheck)
    phases = (hypothesis.Phase.explicit, hypothesis.Phase.generate)  # a failure need not be shrunk here
    _overrule(settings, "max_examples", lambda chosen: min(chosen(), _EXAMPLES_PER_RUN))
    _overrule(settings, "phases", lambda chosen: tuple(phase for phase in chosen() if phase in phases))
    _overrule(settings, "database", lambda chosen: None)
    # A traced run is slow, and each run has a new instance of the test's class. Hypothesis objects to both.
    _overrule(settings, "deadline", lambda chosen: None)
    _overrule(settings, "suppress_health_check", lambda chosen: health_checks)


def _overrule(settings: type, name: str, value_of: Callable[[Callable[[], Any]], object]) -> None:
    """`value_of` gets a function that reads the user's choice. Reading `database` would create one."""
    original = vars(settings)[name]

    def read(instance: object) -> object:
        return value_of(lambda: original.__get__(instance, settings))

    type.__setattr__(settings, name, property(read, original.__set__))
