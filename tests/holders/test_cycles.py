"""The cycles that keep garbage are named, and none of the job's code runs meanwhile."""

import pytest

from holders.censuses import STEPS, VERSIONS, counted
from leakbench.model.series import MAIN
from support import measured

WEB = """
class Stream:
    def __init__(self, response): self._response = response
class Response:
    def __init__(self, body): self.body, self.stream = body, Stream(self)
"""
JOB = """
import weakref, web
def tell(*_): open("ran", "w").close()
class Node:
    __del__ = __repr__ = __len__ = tell
    def __init__(self, parent): self.parent, self.children = parent, {}
class Timer:
    def __init__(self): self.data, self.callback = bytes(10_000), lambda: self
def fail():
    data = bytes(5000)
    try:
        raise ValueError("secret")
    except ValueError as error:
        kept = error
alive, shared, watchers = web.Response(bytes(10**7)), bytes(10**7), []
def step():
    web.Response([bytes(40_000), shared])
    root = Node(None)
    root.children["secret"], root.data = Node(root), bytes(20_000)
    watchers.append(weakref.ref(root, tell))
    del root
    Timer()
    fail()
"""


def edges(cycle):
    return {(link.type, link.attribute, link.package) for link in cycle.links}


@pytest.mark.parametrize("version", VERSIONS)
def test_cycles_are_named_in_the_order_of_what_they_keep(tmp_path, version):
    responses, nodes, timers, errors, *_ = counted(tmp_path, JOB, version, {"web": WEB}).cycles[MAIN]

    assert edges(responses) == {("Response", "stream", "web"), ("Stream", "_response", "web")}
    assert edges(nodes) == {("Node", "children[...]", None), ("Node", "parent", None)}
    assert edges(timers) == {("Timer", "callback", None), ("<function <lambda>>", "self", None)}
    assert ("<frame fail>", "kept", None) in edges(errors)
    # Neither the response that is alive counts, nor the bytes that a variable also keeps.
    assert responses.count == 2 * STEPS
    assert responses.kept_bytes == pytest.approx(2 * STEPS * 40_000, rel=0.05)
    assert not (tmp_path / "ran").exists()


def test_a_class_that_each_step_defines_is_not_mistaken_for_one_that_an_import_left(tmp_path):
    job = """
        import collections, functools
        def step():
            class Settings: table = bytes(10_000)
    """
    largest = counted(tmp_path, job).cycles[MAIN][0]

    assert (largest.links[0].type, largest.links[0].package) == ("<class Settings>", None)
    assert largest.count == 2 * STEPS


def test_check_names_the_cycle_before_it_collects(tmp_path):
    job = f"import gc, os\n{WEB}\ngc.disable()\ndef step(): Response(os.urandom(10**5))"
    (tmp_path / "job.py").write_text(job)
    _, (result,) = measured(tmp_path, "check", tmp_path / "job.py:step", "--steps", 40)

    links = result["series"]["cycles"][MAIN][0]["links"]
    assert [(link["type"], link["attribute"]) for link in links] == [
        ("Response", "stream"),
        ("Stream", "_response"),
    ]
