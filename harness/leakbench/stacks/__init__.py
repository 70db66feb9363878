"""Turns a specification into a cached interpreter: a conda-forge base, with PyPI packages on top."""

from leakbench.stacks.cache import cache_dir
from leakbench.stacks.commit_spec import CommitSpec
from leakbench.stacks.commits import ensure_commit_stack
from leakbench.stacks.ensure import ensure_stack, with_release, with_tools
from leakbench.stacks.interpreter import own_stack
from leakbench.stacks.locks.find import lock_digest
from leakbench.stacks.model import Package, Release, Stack, StackError
from leakbench.stacks.releases import releases_of
from leakbench.stacks.specs import exact_spec
from leakbench.stacks.upkeep import cache_usage, clear_cache
