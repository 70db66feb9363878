"""Makes a stored or scripted result one of a case as it is now."""

from msgspec import structs

from fixtures.asv_history import CASES
from leakbench.catalog import read_case
from leakbench.catalog.digest import workload_digest


def current(result, release, folder=CASES / "forked_lmdb", variant="reported"):
    target = read_case(folder).target(variant, release)
    return structs.replace(result, release=release, workload_digest=workload_digest(target))
