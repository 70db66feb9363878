"""scripts/case_table.py. The committed page is not checked, so that a new case needs no other edit."""

import sys
from datetime import datetime, timezone

from fixtures.asv_history import FLAT, LEAK
from leakbench.catalog import load_case
from leakbench.model.terms import Device, Verdict
from leakbench.results import Result, write_results
from leakbench.results.runs import Environment
from support import ROOT, run


def lmdb_result(release, verdict, day=1, device=Device.CPU, own_interpreter=False):
    target = load_case("lmdb_workers").target("reported", release)
    machine = {"kernel": "6.1", "architecture": "x86_64", "libc": "glibc 2.36", "cpu_count": 2}
    stack = None if own_interpreter else target.stack
    return Result(
        case=target.case,
        variant=target.variant,
        release=release,
        device=device,
        outcome=(LEAK if verdict is Verdict.LEAK else FLAT).outcome,
        steps=2048,
        expectation=target.expectation,
        started=datetime(2026, 1, day, tzinfo=timezone.utc),
        environment=Environment(leakbench="0.1.0", memory_bytes=1, stack=stack, **machine),
    )


def generate(folder):
    return run(sys.executable, ROOT / "scripts" / "case_table.py", folder, "--out", folder / "corpus.md")


def test_the_tables_show_the_newest_cpu_result_and_never_an_expectation(tmp_path):
    write_results(
        tmp_path / "a.json",
        [
            lmdb_result("1.7.1", Verdict.LEAK, day=2),
            lmdb_result("2.0.0", Verdict.LEAK),
            lmdb_result("3.0.0", Verdict.FLAT),
            lmdb_result("2.0.0", Verdict.FLAT, day=3, device=Device.CUDA),
            lmdb_result("2.0.0", Verdict.FLAT, day=3, own_interpreter=True),
        ],
    )
    write_results(tmp_path / "older" / "b.json", [lmdb_result("1.7.1", Verdict.FLAT)])

    process = generate(tmp_path)

    assert process.returncode == 0, process.stderr
    assert "| lmdb 1.7.1, 2.0.0 | leak (heap) |" in process.stdout
    page = (tmp_path / "corpus.md").read_text()
    assert "README.md) | apex 25.04 | not measured (CUDA only) |  |" in process.stdout
    assert "| not measured (CUDA only) on apex 25.04 |" in page
    assert "| 1.7.1 | leak (heap) |" in page
    assert "| 1.6.2 | not measured |" in page
    assert "| 3.0.0 | flat, **not as expected** |" in page
    assert "2026-01-01 to 2026-01-02, on the CPU (x86_64, 2 cores, glibc 2.36)" in page
    assert all(f"\n## {file.parent.name}\n" in page for file in ROOT.glob("cases/*/case.toml"))


def test_without_results_the_page_is_kept(tmp_path):
    (tmp_path / "corpus.md").write_text("the last table")

    process = generate(tmp_path)

    assert process.returncode == 2
    assert "no measurement" in process.stderr
    assert (tmp_path / "corpus.md").read_text() == "the last table"
