"""Shows what would happen if the variants of a case started from one process that has only imported.

PYTHONPATH=tests python -m speed.shared_imports
"""

import subprocess
import tempfile

from speed.targets import FOUNDING

from leakbench.catalog import load_case
from leakbench.measure.containment import workload_environment
from leakbench.runner import stack_for

PROBE = """
import os, sys, time
def mib(field):
    with open("/proc/self/smaps_rollup") as rows:
        return next(int(row.split()[1]) for row in rows if row.startswith(field + ":")) // 1024
sys.path.insert(0, sys.argv[1])
started = time.monotonic()
import workload
seconds, threads = time.monotonic() - started, len(os.listdir("/proc/self/task")) - 1
own_mib, resident_mib = mib("Pss_Anon"), mib("Rss")
if os.fork() == 0:
    cells = f"{seconds:.1f} s", threads, f"{mib('Pss_Anon')} of {own_mib}", f"{mib('Rss')} of {resident_mib}"
    print(*cells, sep=" | ", flush=True)
    os._exit(0)
os.wait()
"""


def main() -> None:
    print(
        "| Case | Imports | Threads that they start | A fork's own memory, MiB | Its resident memory, MiB |"
    )
    print("| --- | --- | --- | --- | --- |")
    for name, variant in (founding.split(":") for founding in FOUNDING):
        target = load_case(name).target(variant)
        stack = stack_for(target)
        env = workload_environment(stack.env | target.env, target.device)
        with tempfile.TemporaryDirectory() as folder:
            argv = [str(stack.python), "-B", "-c", PROBE, str(target.file.parent)]
            cells = subprocess.run(
                argv, env=env, cwd=folder, capture_output=True, text=True, check=True
            ).stdout
        print(f"| `{name}` | {cells.strip()} |")


if __name__ == "__main__":
    main()
