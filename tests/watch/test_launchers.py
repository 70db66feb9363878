"""A job that a launcher runs outside the watched processes is never called clean."""

import os
import shlex
import sys

import pytest

from leakbench.text.doubts import how_to_watch
from leakbench.watch import launchers
from leakbench.watch.launchers import Command, Member, Waiting
from support import measured, running


@pytest.fixture
def machine(monkeypatch):
    """What /proc would say: the commands outside the tree, and the pids that have sockets."""
    facts = {"outside": [], "connected": [], "listening": []}

    def has_started_outside(command, pid, members):
        return any(command.asks_for(Command.of(shlex.split(line))) for line in facts["outside"])

    monkeypatch.setattr(launchers, "_has_started_outside", has_started_outside)
    monkeypatch.setattr(launchers, "_is_connected", lambda pid: pid in facts["connected"])
    monkeypatch.setattr(launchers, "_is_listening", lambda pid: pid in facts["listening"])
    return facts


def launcher_of(*stages, started=None):
    """A stage is its seconds, and then its processes, each a child of the last. A busy one ends in "!"."""
    waiting = Waiting(shlex.split(started or stages[0][1].rstrip("!")))
    for number, (seconds, *lines) in enumerate(stages):
        members = []
        for line in lines:
            command = Command.of(shlex.split(line.rstrip("!")))
            parent = members[-1].pid if members else 0
            pid = 100 * number + len(members) + 1 if members else 1
            is_busy = line.endswith("!")
            members.append(
                Member(pid=pid, parent=parent, command=command, is_python=command.is_python, is_busy=is_busy)
            )
        for _ in range(seconds):
            waiting.note(waiting.time_s + 1, members)
    return waiting.launcher


@pytest.mark.parametrize(
    ("stages", "name"),
    [
        ([(20, "srun -n 2 python train.py", "srun -n 2 python train.py")], "srun"),
        ([(20, "docker run --rm image!")], "docker"),  # it may be busy passing on the output
        ([(20, "ssh node 'cd work && python3 -m train'")], "ssh"),
        ([(20, "/bin/sh /opt/bin/srun python train.py", "python - python train.py")], "srun"),
        ([(20, "timeout 60 kubectl exec pod -- ./train", "kubectl exec pod -- ./train")], "kubectl"),
        ([(20, "python submit.py", "docker compose up")], "docker"),
        ([(20, "bash /opt/bin/run-there python train.py", "sleep 0.2")], "run-there"),
        ([(20, "python /opt/bin/cluster submit -- python train.py")], "cluster"),
        ([(12, "sh all.sh", "python prepare.py!"), (8, "sh all.sh", "srun python train.py")], "srun"),
        ([(2, "sh all.sh", f"srun python train.py --seed {seed}") for seed in range(10)], "srun"),
    ],
)
def test_a_launcher_is_named(machine, stages, name):
    assert launcher_of(*stages) == name


@pytest.mark.parametrize(
    "stages",
    [
        [(20, "python idle.py")],
        [(20, "sleep 20")],
        [(20, "srun python train.py", "python train.py")],
        [(8, "uv run python train.py"), (12, "uv run python train.py", "python train.py")],
        [(20, "docker run image", "python train.py!")],
        [(20, "timeout 60 python train.py", "python renamed-itself")],
        [(20, "python -m cProfile train.py")],
        [(20, "python compare.py --language python")],
        [(3, "python train.py", "ssh node hostname"), (17, "python train.py")],
        [(8, "sh all.sh", "ssh node ./stage-data"), (12, "sh all.sh", "python train.py!")],
        [(1, "python monitor.py", "ssh node uptime")] * 20,
        [(20, "python train.py!", "ssh node tail -f log")],
        [(20, "python serve.py", "ssh -fNL 5432:database:5432 gateway")],
        [(15, "sh all.sh", "docker pull image"), (5, "sh all.sh", "python train.py!")],
    ],
)
def test_a_job_that_runs_in_the_tree_has_no_launcher(machine, stages):
    assert launcher_of(*stages) == ""


def test_a_script_is_known_after_it_has_replaced_itself(machine):
    assert launcher_of((20, "cat replies"), started="run-there python train.py") == "run-there"
    assert launcher_of((20, "python train.py"), started="srun python train.py") == ""


def test_a_python_client_is_known_by_the_job_that_it_started(machine):
    assert launcher_of((20, "python submit.py train.py")) == ""
    machine["outside"].append("/usr/bin/python3 /srv/train.py")
    assert launcher_of((20, "python submit.py train.py")) == "submit.py"


def test_an_unknown_program_is_a_client_if_it_only_waits_on_a_connection(machine):
    machine["connected"].append(1)
    assert launcher_of((20, "engine start image")) == "engine"
    assert launcher_of((20, "engine start image!")) == ""
    machine["listening"].append(1)
    assert launcher_of((20, "engine start image")) == ""


def test_a_launcher_that_returns_at_once_is_named():
    assert Waiting(["sbatch", "train.sh"]).launcher == "sbatch"
    assert Waiting(["docker", "ps"]).launcher == ""


def test_the_text_of_a_program_is_never_a_name():
    assert Command.of(["python", "-c", "connect('secret')", "python", "train.py"]).name == "python"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("srun", "`srun leakbench watch -- "),
        ("docker", "`docker run IMAGE leakbench watch -- "),
        ("sbatch", "inside the batch script"),
        ("run-there", "`run-there ... leakbench watch -- "),
    ],
)
def test_the_advice_fits_the_launcher(name, words):
    assert words in how_to_watch(name)


JOB = "import time\nfor _ in range(60): time.sleep(0.1)\n"
DAEMON = 'read -r command < requests; sh -c "$command"; echo done > replies'
HANDS_OVER = '#!/bin/sh\necho "$@" > requests\nexec cat replies\n'
RUNS_IT = '#!/bin/sh\n"$@"\nexit $?\n'


def watch_through(folder, name, script):
    (folder / "job.py").write_text(JOB)
    (folder / name).write_text(script)
    (folder / name).chmod(0o755)
    return measured(folder, "watch", "--", folder / name, sys.executable, "job.py", cwd=folder)


@pytest.mark.full
@pytest.mark.parametrize("name", ["srun", "run-there"])
def test_a_job_that_a_daemon_runs_is_inconclusive(tmp_path, name):
    os.mkfifo(tmp_path / "requests")
    os.mkfifo(tmp_path / "replies")
    with running("sh", "-c", DAEMON, cwd=tmp_path):
        process, (result,) = watch_through(tmp_path, name, HANDS_OVER)
    assert (process.returncode, result["verdict"]) == (3, "inconclusive")
    assert "outside-the-tree" in result["doubts"]
    assert result["series"]["launcher"] == name
    assert "inside the launcher" in " ".join(process.stderr.split())


@pytest.mark.full
def test_a_launcher_whose_job_is_its_child_changes_nothing(tmp_path):
    _, (result,) = watch_through(tmp_path, "srun", RUNS_IT)
    assert "outside-the-tree" not in result["doubts"]
