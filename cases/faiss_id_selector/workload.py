"""Searches an index among the vectors that a filter allows, with a new filter for each query."""

from typing import Iterator

import faiss
import numpy as np

VECTORS = np.random.default_rng(0).random((1024, 8), dtype=np.float32)
EVEN_IDS = np.arange(0, len(VECTORS), 2)


def make_index() -> faiss.Index:
    index = faiss.IndexFlatL2(VECTORS.shape[1])
    index.add(VECTORS)
    return index


def search(index: faiss.Index, parameters: faiss.SearchParameters) -> None:
    _, ids = index.search(VECTORS[1:2], 1, params=parameters)
    assert ids[0, 0] in EVEN_IDS


def reported() -> Iterator[None]:
    index = make_index()
    while True:
        selector = faiss.IDSelectorBatch(EVEN_IDS)
        search(index, faiss.SearchParameters(sel=selector))
        yield


def own_selector() -> Iterator[None]:
    index = make_index()
    while True:
        selector = faiss.IDSelectorBatch(EVEN_IDS)
        parameters = faiss.SearchParameters(sel=selector)
        selector.this.own(True)
        search(index, parameters)
        yield
