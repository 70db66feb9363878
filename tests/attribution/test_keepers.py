"""What keeps the memory of a running workload."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec import structs

from leakbench.attribution import Plan, attribute
from leakbench.catalog import StackSpec, function_target
from leakbench.runner import Settings, launch_of
from leakbench.stacks import ensure_stack, own_stack
from leakbench.wording import silent
from support import FROZEN

pytestmark = [pytest.mark.stack, pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")]

LIBRARY = """
#include <stdlib.h>
struct node { struct node *next; char data[4000]; };
static struct node *static_list;
void *allocate(void) { return malloc(4000); }
void *new_container(void) { return calloc(1, sizeof(struct node *)); }
void add_to(struct node **list) {
    struct node *node = malloc(sizeof *node);
    node->next = *list;
    *list = node;
}
void add_to_static_list(void) { add_to(&static_list); }
"""


@pytest.mark.parametrize("python", ["own", pytest.param("free-threaded", marks=pytest.mark.full)])
def test_each_line_says_what_keeps_its_memory(python, tmp_path):
    (tmp_path / "keeping.c").write_text(LIBRARY)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "keeping.so", "keeping.c"], cwd=tmp_path, check=True)
    if python == "own":
        stack = own_stack(Path(sys.executable))
    else:
        spec = StackSpec(python="3.14", frozen=FROZEN, conda=("python-freethreading",), pypi=("numpy",))
        stack = ensure_stack(spec)
    target = function_target(f"{Path(__file__).with_name('keeping.py')}:each_place")
    target = structs.replace(target, env={"KEEPING_LIBRARY": str(tmp_path / "keeping.so")})
    launch = launch_of(target, stack, Settings(timeout_s=300))

    found = attribute(launch, stack, Plan(steps=200, proof=True, exact=False), silent)

    assert found.notes == ()
    assert {site.own_frame.function: "lost" if site.lost else site.kept_by for site in found.sites} == {
        "list_of_arrays": "python",
        "list_of_bytes": "python",
        "list_of_addresses": "python",
        "packed_records": "python",
        "list_in_an_array": "python",
        "array_of_addresses": "python",
        "shared_mapping": "python",
        "static_list": "native",
        "native_container": "native",
        "nowhere": "lost",
    }
