"""Counts the requests to a server whose paths hold the id of a job."""

import itertools
from typing import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter

ROUTE = "/jobs/{id}"


def count_requests(label_of: Callable[[int], str]) -> Iterator[None]:
    registry = CollectorRegistry()
    requests = Counter("requests", "Requests served", ["path"], registry=registry)
    for job in itertools.count():
        series = requests.labels(path=label_of(job))
        series.inc()
        (metric,) = series.collect()
        assert metric.samples[0].value >= 1
        yield


def reported() -> Iterator[None]:
    yield from count_requests(lambda job: ROUTE.format(id=job))


def route_template() -> Iterator[None]:
    yield from count_requests(lambda job: ROUTE)
