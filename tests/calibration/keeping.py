"""Keeps the series of real runs in tests/recorded, whether they were judged rightly or not."""

import json
import lzma
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "recorded"
CLEAN = ("bounded", "reclaimable", "flat")
# They name the packages and paths of the machine that made the run.
_LEFT_OUT = ("environment", "workload", "attribution", "sites")


def keep(name, result: dict, right_verdicts):
    """The truth is stored as the result's expectation."""
    result = result | dict.fromkeys(_LEFT_OUT)
    result["expectation"] = {"verdicts": sorted(right_verdicts), "verified": True}
    file = FOLDER / f"{name}.json.xz"
    file.parent.mkdir(exist_ok=True)
    stored = json.dumps({"format": 1, "results": [result]}, separators=(",", ":"))
    file.write_bytes(lzma.compress(stored.encode()))
