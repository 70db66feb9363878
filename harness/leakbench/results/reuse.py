"""Whether a stored result can stand for a measurement that would be taken now."""

import re

from leakbench.catalog import Target
from leakbench.catalog.digest import workload_digest
from leakbench.catalog.names import source_of
from leakbench.results.runs import Result
from leakbench.stacks import lock_digest

_FIXED_URL = re.compile(r"@[0-9a-f]{40}(#|$)|[#&]sha256=")


def is_current(result: Result, target: Target) -> bool:
    """Whether it measured the workload as that is now. A result without a digest is not known to have."""
    return result.workload_digest is not None and result.workload_digest == workload_digest(target)


def can_reuse(result: Result, target: Target) -> bool:
    """Code in a folder, on a branch or behind a URL may have changed under the same name."""
    lock = lock_digest(target)
    if lock and result.environment and result.environment.lock != lock:
        return False
    sources = filter(None, map(source_of, target.stack.pypi if target.stack else ()))
    return is_current(result, target) and all(_FIXED_URL.search(source.url) for source in sources)
