import os
from importlib.util import find_spec


def pytest_configure():
    # A developer's own cases and machine name would change what is collected, and where results are stored.
    for name in ("LEAKBENCH_CASES", "LEAKBENCH_MACHINE"):
        os.environ.pop(name, None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # hundreds of processes would compile the same files

    if find_spec("hypothesis"):  # `make test-gpu` goes without it
        from hypothesis import HealthCheck, settings

        settings.register_profile(
            "repeatable",
            deadline=None,
            derandomize=True,
            database=None,
            suppress_health_check=[HealthCheck.too_slow],
        )
        settings.load_profile("repeatable")
