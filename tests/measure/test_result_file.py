"""`--json` to something that is not a plain file."""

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
