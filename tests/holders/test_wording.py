"""What is said about a container: whose it is, what its entries are, and what to do."""

import json
import sys
from textwrap import dedent

import pytest
from msgspec import convert

from leakbench.catalog import Step
from leakbench.measure.containment import INSIDE
from leakbench.model.attribution import Frame, Site
from leakbench.model.judgement import Holder, ProcessNames
from leakbench.model.series import MAIN, Container
from leakbench.text.holder_advice import advice_for
from leakbench.text.holders import holder_text
from support import run

TWO_CENSUSES = """
import json, job
from leakbench_agent.census import counting
for _ in range(2):
    for number in range(30):
        job.step()
    found = counting._census("census", True)
print(json.dumps([one for one in found["containers"] if one["path"].startswith("job.")]))
"""
READER = """
import io, tarfile
class Reader:
    def __init__(self):
        self.stream = tarfile.open(fileobj=io.BytesIO(), mode="w")
"""


def growing_container(folder, job):
    """The one container that a census finds in `job`, which may import the installed package `shards`."""
    packages = folder / "site-packages"
    packages.mkdir()
    (packages / "shards.py").write_text(READER)
    (folder / "job.py").write_text(dedent(job))
    process = run(
        sys.executable, "-S", "-c", TWO_CENSUSES, cwd=folder, env={"PYTHONPATH": f"{INSIDE}:{packages}"}
    )
    assert process.returncode == 0, process.stderr
    (record,) = json.loads(process.stdout)
    return convert(record | {"process": MAIN, "counts": []}, Container)


@pytest.mark.parametrize(
    ("opened", "blamed"),
    [("shards.Reader()", "shards"), ("Own(stream=tarfile.open(fileobj=io.BytesIO(), mode='w'))", None)],
)
def test_a_standard_object_inside_a_library_is_reported_to_that_library(tmp_path, opened, blamed):
    job = f"""
        import io, tarfile, shards
        from types import SimpleNamespace as Own
        reader = {opened}
        def step(): reader.stream.members.append(tarfile.TarInfo("name"))
    """
    container = growing_container(tmp_path, job)
    assert (container.path, container.package) == ("job.reader.stream.members", "tarfile")
    assert container.used_by == blamed
    frames = (Frame("addfile", "tarfile.py", 1, standard=True), Frame("read", "shards.py", 1))
    site = Site(process=MAIN, bytes_per_step=400, python=frames, native=())
    advice = advice_for(container, limited=False, harmless=False, sites=[site])
    assert "tarfile's TarFile" in advice
    assert ("report it to shards" in advice) == bool(blamed)
    assert "report it to tarfile" not in advice


@pytest.mark.parametrize("maxsize", [None, 1000])
@pytest.mark.parametrize(
    ("key_bytes", "value_bytes", "entry"), [(5000, 10, "tuple (the key) -> bytes"), (10, 5000, "bytearray")]
)
def test_a_cache_is_described_by_the_heavier_of_key_and_value(
    tmp_path, maxsize, key_bytes, value_bytes, entry
):
    job = f"""
        import functools, os
        @functools.lru_cache({maxsize})
        def load(key, other): return bytearray({value_bytes})
        def step(): load(os.urandom({key_bytes}), None)
    """
    container = growing_container(tmp_path, job)
    assert (container.type, container.entry) == ("lru_cache", entry)
    assert container.entry_bytes == pytest.approx(5200, rel=0.05)


def holder(**fields):
    usual = {"path": "engine.cache", "type": "dict", "bytes_per_step": 0, "size_bytes": 4096}
    return Holder(kind="container", processes=ProcessNames({MAIN: None}), **usual | fields)


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"package": "sqlalchemy"}, "sqlalchemy's dict: it levelled off at 4,096 B"),
        ({"emptied": True}, "a dict: it reached 4,096 B, and was emptied"),
        (
            {"accused": True, "entries_per_step": 2, "bytes_per_step": 600},
            "a dict with no limit: it gains 2 entries (600 B) per step",
        ),
        (
            {"accused": True, "entries_per_step": 0.25, "bytes_per_step": 600},
            "a dict with no limit: it gains 1 entry every 4 steps, or 600 B per step",
        ),
        ({"limit": 8, "ceiling_bytes": 4096}, "a dict with a limit of 8 entries: it is full at 4,096 B"),
    ],
)
def test_only_a_container_that_keeps_growing_is_said_to_have_no_limit(fields, text):
    assert holder_text(holder(**fields), Step()) == f"engine.cache, {text}"
