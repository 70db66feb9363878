"""What a late import brings is taken off a watched process, whichever account it went to."""

import pytest

from leakbench.model.series import Process, Sample, Series
from leakbench.units import MIB
from leakbench.verdict import accounts
from leakbench.verdict.lives import lives_of

BEFORE = {
    "modules": 100,
    "rss_anonymous": 60 * MIB,
    "heap": 20 * MIB,
    "heap_free": 10 * MIB,
    "heap_mapped": 0,
    "python": 25 * MIB,
    "python_arenas": 25 * MIB,
    "arenas_resident": 30 * MIB,
    "mapped_resident": 25 * MIB,
    "heap_unwritten": 0,
}
IMPORTS = {
    "into pages that were resident": {"heap": 8},
    "into new pages": {"heap": 8, "rss_anonymous": 8, "arenas_resident": 8},
    "with garbage that is freed": {"heap": 2, "rss_anonymous": 8, "arenas_resident": 8},
    "into a block that is never written": {"heap": 8, "heap_mapped": 8, "heap_unwritten": 8},
    "into Python's arenas": {"python": 8, "python_arenas": 8, "rss_anonymous": 8, "mapped_resident": 8},
}


@pytest.mark.parametrize("walks_pages_every", [1, 7])
@pytest.mark.parametrize("name", IMPORTS)
def test_an_import_leaves_every_account_as_it_was(name, walks_pages_every):
    after = BEFORE | {"modules": 130} | {key: BEFORE[key] + mib * MIB for key, mib in IMPORTS[name].items()}
    samples = []
    for second in range(100):
        reading = BEFORE if second < 60 else after
        if second % walks_pages_every:
            reading = accounts.without_pages(reading)
        samples.append(Sample(step=second, time_s=second, stepping_s=0, seen={"main": reading}))

    (life,) = lives_of(Series(samples=samples, processes=[Process("main", None, "python")]))

    last = [reading for _, reading in life.readings if accounts.has_pages(reading)][-1]
    assert last == BEFORE | {"modules": 130}
