"""`--json` to something that is not a plain file."""

import json

from support import leakbench


def test_a_full_disk_is_named_and_the_verdict_still_shown(workshop):
    process = leakbench("check", workshop.write("pass"), "--json", "/dev/full")
    assert process.returncode == 3
    assert "No space left on device" in process.stderr
    assert "flat" in process.stdout


def test_a_link_is_written_through(workshop):
    (workshop.folder / "results.json").symlink_to("real.json")
    workshop.check("pass", "--steps", 30)
    assert (workshop.folder / "results.json").is_symlink()
    assert json.loads((workshop.folder / "real.json").read_text())["results"][0]["steps"] == 30


def test_a_descriptor_gets_one_document_and_is_not_replaced(workshop):
    with (workshop.folder / "log").open("w+") as log:
        target = workshop.write("pass")
        leakbench(
            "check", target, "--steps", 30, "--json", f"/dev/fd/{log.fileno()}", pass_fds=[log.fileno()]
        )
        assert json.load(log)["results"][0]["steps"] == 30
