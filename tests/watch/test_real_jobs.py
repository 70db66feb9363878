"""`watch --pid --explain` on real libraries. Each job leaks through one mistake, and is clean without it."""

import json
import signal
import subprocess
from typing import NamedTuple

import pytest

from leakbench.catalog import StackSpec
from leakbench.results.stored import read_runs
from leakbench.stacks import ensure_stack
from leakbench.text.summary import summarise
from support import COMMAND, FROZEN, running, wait_until

pytestmark = [pytest.mark.stack, pytest.mark.full]

PACKAGES = "torch==2.13.0 lightning joblib matplotlib dask[distributed] gunicorn ipykernel numpy"
# Every job has these first lines. It calls `working` once it is past its imports.
PRELUDE = """\
import os, time
LEAKS = os.environ["LEAKS"] == "yes"
def working(): open("working", "w").close()
"""


class Job(NamedTuple):
    script: str
    holder: str  # the end of its path
    line: str  # a part of the text of the line that allocates
    words: tuple[str, ...]  # that the output must have
    launcher: tuple[str, ...] = ("job.py",)


JOBS = {
    "ddp": Job(
        """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(200, 200))
scores = []
while True:
    model(torch.rand(8, 200)).sum().backward()
    score = model.module(torch.rand(100, 200)).relu().mean()
    if LEAKS and dist.get_rank() == 1:
        scores.append(score)
    working(), time.sleep(0.02)
""",
        "__main__.scores",
        "score = model",
        ("__main__.scores in rank 1", "autograd graphs"),
        (
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            "--nproc-per-node=2",
            "job.py",
        ),
    ),
    "lightning": Job(
        """
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(200, 200), []
    def training_step(self, batch, index):
        if LEAKS:
            self.seen.append(batch.repeat(20, 1))
        working(), time.sleep(0.02)
        return self.layer(batch).square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)
trainer = lightning.Trainer(max_epochs=-1, barebones=True)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.rand(400, 200), batch_size=8))
""",
        ".seen",
        "self.seen.append",
        ("your class Model",),
    ),
    "joblib": Job(
        """
import io, joblib
def plot():
    import matplotlib.pyplot as plt
    plt.rcParams["figure.max_open_warning"] = 0
    figure = plt.figure(figsize=(4, 3))
    figure.savefig(io.BytesIO(), format="raw")
    if not LEAKS:
        plt.close(figure)
    working(), time.sleep(0.2)
with joblib.Parallel(n_jobs=2) as parallel:
    while True:
        parallel(joblib.delayed(plot)() for _ in range(4))
""",
        "Gcf.figs",
        "figure.savefig",
        ("joblib worker", "RendererAgg", "plt.close"),
    ),
    "dask": Job(
        """
import numpy
from dask.distributed import Client
def load(number):
    time.sleep(0.1)
    return numpy.full(100_000, number)
if __name__ == "__main__":
    client, futures = Client(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"), []
    for start in range(0, 10**9, 4):
        batch = client.map(load, range(start, start + 4))
        client.gather(client.map(len, batch))
        if LEAKS:
            futures += batch
        working()
""",
        "__main__.futures",
        "numpy.full",
        ("dask worker", "in step with", "Remove each from __main__.futures"),
    ),
    "gunicorn": Job(
        """
import socket, threading
answers = []
def app(environ, start_response):
    answer = os.urandom(30_000)
    if LEAKS:
        answers.append(answer)
    start_response("200 OK", [])
    working(), time.sleep(0.02)
    return [answer]
def keep_asking():
    while True:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect("socket")
            connection.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
            while connection.recv(2**16):
                pass
threading.Thread(target=keep_asking, daemon=True).start()
""",
        "job.answers",
        "os.urandom",
        ("job.answers in gunicorn worker 1, gunicorn worker 2",),
        ("-m", "gunicorn", "--workers=2", "--bind=unix:socket", "job:app"),
    ),
    "ipykernel": Job(
        """
from jupyter_client.manager import KernelManager
manager = KernelManager(transport="ipc", ip="kernel", connection_file="kernel.json")
manager.start_kernel()
client = manager.client()
client.start_channels()
client.execute_interactive("import numpy\\ndef load():\\n    return numpy.ones(100_000)")
while True:
    client.execute_interactive("load()" if LEAKS else "load();", output_hook=lambda message: None)
    working(), time.sleep(0.2)
""",
        "__main__.Out",
        "return numpy.ones",
        ("load (In[1]:3)", "%reset -f out"),
    ),
}


def attached(folder, job, leaks, until):
    python = ensure_stack(StackSpec(python="3.11", frozen=FROZEN, pypi=tuple(PACKAGES.split()))).python
    (folder / "job.py").write_text(PRELUDE + job.script)
    env = {"LEAKS": "yes" if leaks else "no", "OMP_NUM_THREADS": 1, "MPLBACKEND": "Agg", "IPYTHONDIR": folder}
    file, log = folder / "result.json", folder / "log"
    with (
        log.open("w") as output,
        running(python, *job.launcher, cwd=folder, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            wait_until(lambda: (folder / "working").exists() or process.poll() is not None)
            arguments = "watch", "--pid", process.pid, "--explain", "--timeout", 100, "--json", file
            with running(*COMMAND, *arguments, stderr=subprocess.PIPE) as watcher:
                wait_until(
                    lambda: watcher.poll() is not None or (file.exists() and until(read_runs(file)[0]))
                )
                watcher.send_signal(signal.SIGINT)
                said = watcher.communicate()[1]
            assert process.poll() is None, log.read_text()
        finally:
            process.terminate()  # a launcher ends the workers that it has put in groups of their own
            process.wait()
    assert "leakbench_agent" not in log.read_text()
    return json.loads(file.read_text())["results"][0], " ".join(
        said.rpartition("leakbench watch:")[2].split()
    )


@pytest.mark.parametrize("name", JOBS)
def test_a_leak_leads_to_its_fix(tmp_path, name):
    job = JOBS[name]

    def is_explained(run):
        said = " ".join(" ".join(row.text for row in summarise(run).rows).split())
        has_a_line = any(job.line in site.own_frame.code for site in run.attribution.sites if site.own_frame)
        return run.leaks and has_a_line and all(words in said for words in job.words)

    result, said = attached(tmp_path, job, leaks=True, until=is_explained)
    assert result["verdict"] == "leak", said
    assert any((holder["path"] or "").endswith(job.holder) for holder in result["holders"]), said
    for words in (job.line, *job.words):
        assert words in said


@pytest.mark.parametrize("name", JOBS)
def test_without_the_mistake_it_is_clean(tmp_path, name):
    result, said = attached(tmp_path, JOBS[name], leaks=False, until=lambda run: run.duration_s > 40)
    if name == "dask":  # its scheduler's own records of the tasks grow too, at under a twentieth of the leak
        assert result["bytes_per_second"] < 400_000, said
        assert "__main__.futures" not in said
    else:
        assert result["verdict"] in ("flat", "bounded", "reclaimable"), said
