"""An index that wraps is a container's limit. A modulo that does something else is not."""

from textwrap import dedent, indent

import pytest

from holders.censuses import VERSIONS, counted

SIZE = 5000
# Each is the body of `add(self, item)`, in a class with `items`, `size`, `config.size`, `at` and `full`.
RINGS = {
    "modulo": """
        if self.at >= len(self.items): self.items.append(item)
        else: self.items[self.at] = item
        self.at = (self.at + 1) % self.size
    """,
    "modulo_in_place": """
        if self.at == len(self.items):
            self.items.append(None)
        self.items[self.at] = item
        self.at += 1
        self.at %= self.config.size
    """,
    "modulo_in_the_subscript": """
        try:
            self.items[self.at % SIZE] = item
        except IndexError:
            self.items.append(item)
        self.at += 1
    """,
    "local_index": """
        index = self.at % 5000
        self.at += 1
        if index < len(self.items):
            self.items[index] = item
            return
        self.items.append(item)
    """,
    "index_made_whole": """
        if self.at >= len(self.items): self.items.append(item)
        else: self.items[int(self.at)] = item
        self.at = int((self.at + 1) % self.size)
    """,
    "modulo_its_own_length": """
        if len(self.items) < self.size:
            self.items.append(item)
        else:
            self.items[self.at] = item
            self.at = (self.at + 1) % len(self.items)
    """,
    "replaces_any_entry": """
        if self.config.size <= len(self.items):
            self.items[hash(item) % 7] = item
            return
        self.items.append(item)
    """,
    "reset": """
        if self.full:
            self.items[self.at] = item
        else:
            self.items.append(item)
        self.at += 1
        if self.at == self.size:
            self.full = True
            self.at = 0
    """,
    "reset_in_an_expression": """
        at = self.at
        if at < len(self.items):
            self.items[at] = item
        else:
            self.items.append(item)
        self.at = 0 if self.at + 1 >= self.size else self.at + 1
    """,
}
LEAKS = {
    "logs_now_and_then": """
        self.items.append(item)
        self.at = (self.at + 1) % self.size
        if self.at == 0:
            print(self.items[self.at])
    """,
    "logs_by_length": """
        self.items.append(item)
        if len(self.items) % self.buffer_size == 0:
            print("still here")
    """,
    "warns_when_long": """
        if len(self.items) > self.size:
            print("this is getting long")
        self.items.append(item)
    """,
    "guards_only_some_appends": """
        if item or len(self.items) < self.size:
            self.items.append(item)
    """,
    "resets_a_counter": """
        self.items.append(item)
        self.at += 1
        if self.at >= self.size:
            self.at = 0
    """,
    "appends_anyway": """
        self.items.append(item)
        self.items[self.at] = item
        self.at = (self.at + 1) % self.size
    """,
    "appends_afterwards": """
        if self.items:
            self.items[self.at % self.size] = item
        self.items.append(item)
    """,
    "wraps_another_list": """
        if item:
            self.items.append(item)
        self.recent[self.at] = None
        self.at = (self.at + 1) % self.size
    """,
    "index_never_wraps": """
        if self.at >= len(self.items): self.items.append(item)
        else: self.items[self.at] = item
        self.at += 1
        self.full = self.at % self.size
    """,
}
OTHERS = """
import types
SIZE = 5000
class Base:
    def __init__(self):
        self.items, self.recent, self.at, self.full = [], [None] * SIZE, 0, False
        self.size = self.buffer_size = SIZE
        self.config = types.SimpleNamespace(size=SIZE)
table, written = {}, 0
def write_to_the_table(item):
    global written
    table[written % SIZE] = item
    written += 1
def generator(size):
    ring, at = [], 0
    while True:
        if at < len(ring):
            ring[at] = yield
        else:
            ring.append((yield))
        at = (at + 1) % size
running = generator(SIZE)
next(running)
buffers = types.SimpleNamespace()
def step():
    write_to_the_table(bytes(100))
    running.send(bytes(100))
    for buffer in vars(buffers).values():
        buffer.add(bytes(100))
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_only_an_index_that_wraps_is_a_limit(tmp_path, version):
    job = OTHERS
    for name, body in (RINGS | LEAKS).items():
        job += f"class Buffer(Base):\n    def add(self, item):{indent(dedent(body), ' ' * 8)}"
        job += f"buffers.{name} = Buffer()\n"

    series = counted(tmp_path, job, version)

    assert {container.path: container.limit for container in series.containers} == {
        "job.table": SIZE,
        "ring": SIZE,
        **{f"job.buffers.{name}.items": SIZE for name in RINGS},
        **{f"job.buffers.{name}.items": None for name in LEAKS},
    }
