"""Taking statements out, and reading what is left."""

import contextlib
import random
from textwrap import dedent

import pytest

from leakbench.report.loop import leaking_call, loop_text
from leakbench.repro.pruning import pruned, with_marks
from leakbench.repro.simpler import simplified

SOURCE = """
import json
import os
import this_registers_a_codec

def unused(): pass

def step():
    file = open(os.devnull)
    for text in ["1", "{", "2"]:
        size = len(text)
        try:
            assert len(json.dumps(calls.append(text), indent=2)) > size
        finally:
            pass
    file.close()
"""


def test_only_what_the_leak_needs_is_left():
    def accepts(source):
        names = {"calls": []}
        try:
            exec(source.replace("import this_registers_a_codec", "").replace("open(os.devnull)", "os"), names)
            names["step"]()
        except AttributeError:
            pass
        except Exception:
            return False
        return "{" in names["calls"] and ("open(" in source) == ("close(" in source)

    assert simplified(SOURCE, "step", accepts) == (
        "import this_registers_a_codec\n\ndef step():\n    calls.append('{')\n"
    )


def test_a_program_that_cannot_be_shrunk_keeps_its_comments():
    assert simplified("def step():\n    a()  # why\n", "step", lambda source: False).endswith("# why\n")


def test_a_generator_keeps_its_steps():
    source = "def step():\n    while True:\n        with a():\n            b()\n            yield\n"

    assert simplified(source, "step", lambda source: True) == "def step():\n    while True:\n        yield\n"


def test_what_a_run_did_not_reach_is_taken_out(tmp_path):
    source = dedent("""
        from __future__ import annotations
        import shutil
        RESET = False
        def wipe(): shutil.rmtree("data")
        def tidy(dry_run: bool = True) -> None:
            if dry_run: return
            wipe()
        def step():
            RESET and wipe()
            print(wipe() if RESET else len("kept"))
            try:
                tidy()
            except OSError:
                wipe()
            if RESET:
                wipe()
    """)
    marked, count = with_marks(source, str(tmp_path / "marks"))
    (tmp_path / "marks").write_bytes(bytes(count))
    exec(f"{marked}step()", {})
    reached = {number for number, mark in enumerate((tmp_path / "marks").read_bytes()) if mark}

    left = pruned(source, reached)

    assert left.count("wipe()") == 1, "only its definition should be left"
    assert "shutil" not in left
    assert "len('kept')" in left
    assert "tidy()" in left
    assert pruned(source, range(count)) == source


@pytest.mark.parametrize(
    ("body", "line", "entered", "call"),
    [
        ("print(lb.load(np.ones(3), lb.Options()))", 5, ["load"], "lib.load"),
        ("x = np.ones(3)\n    solve(x)\n    print(x)", 5, ["ones"], "lib.math.solve"),
        ("r = lb.Ode(1).set_method('a')\n    r.integrate()", 6, ["integrate"], "lib.Ode.integrate"),
        ("f = lb.open()\n    print(f.attrs['a'][0])", 6, ["__getitem__"], "lib.open(...).attrs[...]"),
        ("np.ones(3)", 5, ["ones"], None),
    ],
)
def test_the_call_is_named_as_the_library_has_it(body, line, entered, call):
    source = f"import lib as lb\nimport numpy as np\nfrom lib.math import solve\ndef step():\n    {body}\n"

    assert leaking_call(source, "step", line, entered, ["lib"]) == call


@pytest.mark.parametrize(
    ("traced", "call"), [("lib.server.handle", "lib.server.handle"), (None, "client.poll")]
)
def test_a_call_that_runs_only_once_is_never_named(traced, call):
    source = dedent("""\
        import asyncio, lib
        def step():
            client = connect()
            try:
                while True:
                    asyncio.run(ask())
                    client.poll()
                    yield
            finally:
                client.close()
        def ask(): pass
    """)

    assert leaking_call(source, "step", 6, ["run"], ["lib"], traced=traced) == call


def test_in_a_shrunk_loop_the_last_call_that_does_not_tidy_up_is_named():
    source = "import lib\ndef step():\n    r = lib.ode().set_up()\n    r.integrate()\n    r.close()\n"

    calls = [leaking_call(source, "step", 3, ["set_up"], ["lib"], shrunk) for shrunk in (False, True)]

    assert calls == ["lib.ode.set_up", "lib.ode(...).integrate"]


def test_a_tests_class_and_helpers_are_written_out_in_place():
    source = dedent("""
        class Base:
            def make(self, scale=2):
                made = [self.name] * scale
                return made
            def idle(self):
                pass
            def check(self, value):
                self.idle()
                self.last = value
                keep(self.last)
        class TestOne(Base):
            name = "one"
        self = TestOne()
        def step():
            pair = self.make()
            self.check(pair)
    """)

    def keeps_a_new_pair(text):
        kept = []
        with contextlib.suppress(Exception):
            exec(f"{text}\nstep(); step()", {"keep": kept.append})
        return kept == [["one", "one"]] * 2 and kept[0] is not kept[1]

    shrunk = simplified(source, "step", keeps_a_new_pair)

    assert shrunk.split() == ["def", "step():", "made", "=", "['one']", "*", "2", "keep(made)"]


def test_of_a_long_workload_only_the_lines_that_matter_are_shown():
    helpers = "".join(f"def helper_{n}():\n    return helper_{n + 1}\n" for n in range(20))
    source = dedent("""
        class Rows:
            def __len__(self): return helper_0()
            def __getitem__(self, index):
                return read(index)
        def step():
            Rows()[0]
    """)

    text, is_whole = loop_text(source + helpers, "step", 5, needs_all=False)

    assert not is_whole
    assert text.split("\n\n") == [
        "def step():\n    Rows()[0]",
        "class Rows:\n    def __getitem__(self, index):\n        return read(index)",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_is_accepted_the_program_stays_valid_python(seed):
    helpers = "def a(x):\n  print(x)\n  return x\nclass T:\n  n = 1\n  def b(self): a(self.n)\nself = T()\n"
    source = f"{helpers}{SOURCE}    self.b()\n"
    rng = random.Random(seed)

    def accepts(text):
        return compile(text, "attempt", "exec") and rng.random() < 0.3

    assert "def step():" in simplified(source, "step", accepts)


def test_a_name_from_the_suites_helpers_becomes_plain_text():
    source = "from lib.tests import make_name\ndef step():\n    create(make_name())\n"

    shrunk = simplified(source, "step", lambda text: "create(" in text and "create()" not in text)

    assert shrunk == "def step():\n    create('name')\n"


def test_a_variable_still_ends_with_its_step_in_the_loop_that_is_shown():
    source = "def step():\n    file = lock()\n"

    assert loop_text(source, "step", None, True)[0] == f"{source}\nwhile True:\n    step()"
