"""What the jobs of test_differential.py share. Each prints its effects, which do not depend on its length."""

import json
import os
import time

kept = []


def leak():
    """Gives `--explain` a reason to count, collect and trace."""
    kept.append(os.urandom(20_000))


def is_time_to_stop():
    return os.path.exists("stop")


def rounds():
    while not is_time_to_stop():
        leak()
        yield
        time.sleep(0.005)


def report(**effects):
    print(json.dumps(effects, sort_keys=True, default=sorted), flush=True)
