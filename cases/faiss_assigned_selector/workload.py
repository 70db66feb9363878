"""Searches an index with a new filter for each query."""

from typing import Callable, Iterator

import faiss
import numpy as np


def search(parameters_for: Callable[[faiss.IDSelector], faiss.SearchParameters]) -> Iterator[None]:
    vectors = np.random.default_rng(0).random((512, 8), dtype=np.float32)
    index = faiss.IndexFlatL2(8)
    index.add(vectors)
    while True:
        odd_ids = faiss.IDSelectorBatch(np.arange(1, len(vectors), 2))
        _, nearest = index.search(vectors[:1], 1, params=parameters_for(odd_ids))
        assert nearest[0, 0] > 0, "the filter did not exclude the query itself"
        yield


def reported() -> Iterator[None]:
    def assign(selector: faiss.IDSelector) -> faiss.SearchParameters:
        parameters = faiss.SearchParameters()
        parameters.sel = selector
        return parameters

    yield from search(assign)


def in_constructor() -> Iterator[None]:
    yield from search(lambda selector: faiss.SearchParameters(sel=selector))
