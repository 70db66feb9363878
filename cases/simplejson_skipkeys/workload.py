"""Logs a model's metrics as JSON, and leaves out those whose key is a tuple, which JSON cannot hold."""

from typing import Iterator

import simplejson


def log_metrics(sort_keys: bool) -> Iterator[None]:
    while True:
        metrics = {"accuracy": 0.75, "loss": 0.5, ("cat", "dog"): [0.25] * 16}
        line = simplejson.dumps(metrics, skipkeys=True, sort_keys=sort_keys)
        assert line == '{"accuracy": 0.75, "loss": 0.5}'
        yield


def reported() -> Iterator[None]:
    yield from log_metrics(sort_keys=True)


def unsorted() -> Iterator[None]:
    yield from log_metrics(sort_keys=False)
