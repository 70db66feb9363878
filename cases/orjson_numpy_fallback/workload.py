"""Serialises a classifier's answer: an array of scores, and an array of labels, which are strings."""

from typing import Iterator

import numpy as np
import orjson

CLASSES = np.array(["cat", "dog", "bird"])
SCORES = np.array([0.25, 0.625, 0.125])
EXPECTED = b'{"labels":["bird","cat","dog"],"scores":[0.125,0.25,0.625]}'


def serialise(answer: dict) -> bytes:
    return orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY, default=np.ndarray.tolist)


def reported() -> Iterator[None]:
    while True:
        order = SCORES.argsort()
        assert serialise({"labels": CLASSES[order], "scores": SCORES[order]}) == EXPECTED
        yield


def converted_first() -> Iterator[None]:
    while True:
        order = SCORES.argsort()
        assert serialise({"labels": CLASSES[order].tolist(), "scores": SCORES[order]}) == EXPECTED
        yield
